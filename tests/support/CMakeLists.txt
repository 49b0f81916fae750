# The tests of the double itself.
if(NOT TARGET cuda_double)
  return()
endif()

# The kernels come first, because their prelude must precede the CUDA headers.
accel_add_test(cuda_double_tests HEADER_ONLY double/tests/kernel_test.cpp double/tests/runtime_test.cpp
               double/tests/nccl_collectives_test.cpp double/tests/nccl_messages_test.cpp)
if(TARGET cublas_headers)
  target_sources(cuda_double_tests PRIVATE double/tests/cublas_test.cpp)
endif()
target_link_libraries(cuda_double_tests PRIVATE cuda_double)
