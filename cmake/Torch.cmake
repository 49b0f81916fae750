# Defines accel::torch where there is a libtorch. Linking it makes <accel/torch.hpp> usable. If the project has called
# find_package(Torch), that one is taken. Otherwise libtorch's files are looked up directly, because its own package
# changes the project's CUDA flags, and fails unless the toolkit is the one that it was built with.
#
#   ACCEL_TORCH  AUTO, ON (its absence is an error) or OFF
#   Torch_ROOT   where to look first, before CMAKE_PREFIX_PATH. With ON, python3's PyTorch is the last resort.

accel_optional_part(TORCH accel::torch)

if(TARGET torch)
  set(accel_torch_libraries torch)
  set(accel_torch_folder "${TORCH_INSTALL_PREFIX}/lib")
else()
  set(accel_hints "")
  if(NOT ACCEL_TORCH STREQUAL "AUTO" OR "torch" IN_LIST accel_FIND_COMPONENTS)
    execute_process(COMMAND python3 -c "import importlib.util as u, sys
print(*u.find_spec('torch').submodule_search_locations, sys.prefix, sep=';', end='')"
                    OUTPUT_VARIABLE accel_hints ERROR_QUIET)
  endif()
  # PyTorch tells users to put its share/cmake in CMAKE_PREFIX_PATH.
  set(accel_where HINTS ${Torch_ROOT} ENV Torch_ROOT ${CMAKE_PREFIX_PATH} PATHS ${accel_hints}
                  NO_CMAKE_PATH NO_SYSTEM_ENVIRONMENT_PATH)
  find_library(ACCEL_TORCH_LIBRARY torch_cpu ${accel_where} PATH_SUFFIXES lib ../../lib)
  if(ACCEL_TORCH_LIBRARY)
    file(REAL_PATH "${ACCEL_TORCH_LIBRARY}" accel_torch_folder)
    cmake_path(GET accel_torch_folder PARENT_PATH accel_torch_folder)
    find_path(ACCEL_TORCH_INCLUDE_DIR torch/csrc/api/include/torch/torch.h HINTS "${accel_torch_folder}/../include"
              NO_CMAKE_PATH NO_SYSTEM_ENVIRONMENT_PATH)
  endif()
  if(NOT ACCEL_TORCH_LIBRARY OR NOT ACCEL_TORCH_INCLUDE_DIR)
    accel_do_without(TORCH accel::torch
                     "libtorch was not found. Set Torch_ROOT to the folder that has its include and lib.")
  endif()
  message(STATUS "accel: using the libtorch in ${accel_torch_folder}")

  add_library(accel_libtorch INTERFACE IMPORTED GLOBAL)
  target_include_directories(accel_libtorch INTERFACE
    "${ACCEL_TORCH_INCLUDE_DIR}" "${ACCEL_TORCH_INCLUDE_DIR}/torch/csrc/api/include")
  # A libtorch from conda needs the newer C++ runtime that lies beside it.
  target_link_directories(accel_libtorch INTERFACE "${accel_torch_folder}")
  # No symbol of libtorch_cuda is needed, but loading it registers the GPU's kernels.
  target_link_libraries(accel_libtorch INTERFACE -Wl,--push-state,--no-as-needed)
  foreach(accel_part torch_cuda c10_cuda torch_cpu c10)
    if(EXISTS "${accel_torch_folder}/lib${accel_part}.so")
      target_link_libraries(accel_libtorch INTERFACE "${accel_torch_folder}/lib${accel_part}.so")
    endif()
  endforeach()
  target_link_libraries(accel_libtorch INTERFACE -Wl,--pop-state)
  set(accel_torch_libraries accel_libtorch)
endif()

# A process has one NCCL, and a wheel's libtorch needs the functions of its own.
file(GLOB accel_torch_nccl "${accel_torch_folder}/../../nvidia/nccl")

add_library(accel_torch INTERFACE)
add_library(accel::torch ALIAS accel_torch)
target_link_libraries(accel_torch INTERFACE accel::accel ${accel_torch_libraries})
