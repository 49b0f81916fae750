if(TARGET accel_with_torch)
  find_package(Torch REQUIRED)  # Imported targets are known in one folder only.
  accel_add_test(libtorch_tests torch_parallel_test.cpp)
  target_link_libraries(libtorch_tests PRIVATE accel_with_torch)
endif()
