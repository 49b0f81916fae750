# Not in the default build: ./run bench recovery
add_executable(recovery EXCLUDE_FROM_ALL recovery.cpp)
target_link_libraries(recovery PRIVATE bench_common)
set_target_properties(recovery PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
