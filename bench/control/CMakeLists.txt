# Not in the default build: ./run build control_load
add_executable(control_load EXCLUDE_FROM_ALL control_load.cpp)
target_link_libraries(control_load PRIVATE accel_header_only)
