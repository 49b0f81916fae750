include(double/double.cmake)
if(NOT TARGET accel_nccl_double)
  add_test(NAME cuda_without_toolkit COMMAND sh -c "echo 'There is no CUDA toolkit with NCCL.'; exit 77")
  set_tests_properties(cuda_without_toolkit PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

accel_add_double_program(hello_on_double ${PROJECT_SOURCE_DIR}/examples/hello.cpp)
target_compile_options(hello_on_double PRIVATE -O0)
