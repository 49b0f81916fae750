if(NOT TARGET accel::torch)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
# The manual's snippets join this unity build, so that libtorch's headers are parsed only once.
accel_add_test(libtorch_tests ${sources} ../api/torch.cpp ../system/docs/snippets/libtorch.cpp)
target_include_directories(libtorch_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples/libtorch)
target_link_libraries(libtorch_tests PRIVATE accel::torch)

if(TARGET accel::nccl)
  list(FILTER sources EXCLUDE REGEX "copied_header|python")
  accel_add_test(libtorch_tests_on_gpu ${sources})
  target_compile_definitions(libtorch_tests_on_gpu PRIVATE ACCEL_TESTS_ON_GPU)
  target_link_libraries(libtorch_tests_on_gpu PRIVATE accel::torch accel::nccl)
  set_target_properties(libtorch_tests_on_gpu PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
  set_tests_properties(libtorch_tests_on_gpu PROPERTIES DISABLED ON)  # ./run gpu-check runs it.
endif()
