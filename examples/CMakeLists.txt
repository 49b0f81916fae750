set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
accel_add_program(hello hello.cpp)
accel_add_program(groups groups.cpp)
target_compile_options(groups PRIVATE -O0)  # All of its work is in the library.
accel_add_program(sharded sharded.cpp)
target_compile_options(sharded PRIVATE -O1)
add_executable(minimal EXCLUDE_FROM_ALL minimal.cpp)
target_link_libraries(minimal PRIVATE accel_development)
accel_add_subdirectories()
