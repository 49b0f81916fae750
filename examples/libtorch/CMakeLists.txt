# To build this, put libtorch's folder in CMAKE_PREFIX_PATH. PATH is not searched, because the PyTorch of an active
# environment could fail the whole configuration over its own dependencies.
find_package(Torch QUIET NO_SYSTEM_ENVIRONMENT_PATH)
if(NOT Torch_FOUND)
  message(STATUS "accel: building without the libtorch example, because libtorch was not found")
  return()
endif()

add_library(accel_with_torch INTERFACE)
target_include_directories(accel_with_torch INTERFACE .)
target_link_libraries(accel_with_torch INTERFACE accel_development torch)
# A libtorch from conda needs the newer C++ runtime that lies beside it.
cmake_path(GET TORCH_LIBRARY PARENT_PATH folder)
target_link_directories(accel_with_torch INTERFACE ${folder})

add_executable(libtorch_ddp main.cpp)
target_link_libraries(libtorch_ddp PRIVATE accel_with_torch)
target_compile_options(libtorch_ddp PRIVATE -O0)  # All of its work is in the two libraries.
