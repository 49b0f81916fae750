set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
accel_add_program(hello hello.cpp)
target_compile_options(hello PRIVATE -O1)  # It is all start-up code, which is slow to optimise.
add_executable(minimal EXCLUDE_FROM_ALL minimal.cpp)
target_link_libraries(minimal PRIVATE accel_development)
accel_add_subdirectories()
