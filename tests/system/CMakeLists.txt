accel_add_subdirectories()

# tests/system/safetensors/open_in_python.sh compiles it from the headers alone. This target serves clang-tidy.
add_executable(copy_weights EXCLUDE_FROM_ALL safetensors/copy_weights.cpp)
target_link_libraries(copy_weights PRIVATE accel_development)
