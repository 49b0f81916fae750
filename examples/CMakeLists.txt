set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
accel_add_program(hello hello.cpp)
accel_add_subdirectories()
