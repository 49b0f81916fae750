accel_add_test(api_tests every_name.cpp weights_and_batches.cpp)
target_sources(api_tests PRIVATE fine_tuning.cpp)
target_sources(api_tests PRIVATE sharding.cpp)
target_sources(api_tests PRIVATE recovery.cpp)
target_sources(api_tests PRIVATE buffers.cpp)
target_sources(api_tests PRIVATE layouts.cpp)

# tests/system/packaging compiles the CUDA half with nvcc. This target serves clang-tidy.
if(TARGET accel_nccl_double)
  accel_add_double_program(api_on_double every_name.cu)
  set_target_properties(api_on_double PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

add_executable(packaged_backend EXCLUDE_FROM_ALL ../system/packaging/project/on_backend.cpp)
target_link_libraries(packaged_backend PRIVATE accel_development)

add_executable(packaged_mixed EXCLUDE_FROM_ALL ../system/packaging/project/mixed.cpp)
target_link_libraries(packaged_mixed PRIVATE accel_development)
