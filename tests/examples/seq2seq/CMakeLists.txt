if(NOT TARGET seq2seq)
  return()
endif()
set(example ${PROJECT_SOURCE_DIR}/examples/common)

accel_add_test(seq2seq_tests corpus_test.cpp data_test.cpp generation_test.cpp products_test.cpp model_test.cpp program_test.cpp ranks_test.cpp
               report_test.cpp resume_test.cpp sagemaker_test.cpp)
target_link_libraries(seq2seq_tests PRIVATE seq2seq_parts t5_network)
target_compile_definitions(seq2seq_tests PRIVATE SEQ2SEQ_PROGRAM="$<TARGET_FILE:seq2seq>")
add_dependencies(seq2seq_tests seq2seq)

if(NOT TARGET accel_nccl_double)
  return()
endif()

target_sources(seq2seq_tests PRIVATE cublas_api_test.cpp)
target_link_libraries(seq2seq_tests PRIVATE seq2seq_cublas_api)

add_library(seq2seq_cuda_double STATIC ${example}/cuda/cublas.cpp)
accel_use_double(seq2seq_cuda_double ${example}/cuda/operations.cu)
target_link_libraries(seq2seq_cuda_double PUBLIC seq2seq_common seq2seq_cublas_api accel_nccl_double)
target_link_options(seq2seq_cuda_double INTERFACE -rdynamic)  # So that dlsym finds the double's cuBLAS.
target_compile_options(seq2seq_cuda_double PRIVATE -O1)

# The example's own object file, with the double for its GPUs.
add_executable(seq2seq_on_double $<TARGET_OBJECTS:seq2seq>)
target_link_libraries(seq2seq_on_double PRIVATE seq2seq_parts seq2seq_cuda_double $<TARGET_NAME_IF_EXISTS:accel::gloo>)
add_dependencies(seq2seq_on_double seq2seq)

add_executable(t5_step_on_double $<TARGET_OBJECTS:t5_step_objects>)
target_link_libraries(t5_step_on_double PRIVATE t5_network seq2seq_cuda_double)

add_host_objects(seq2seq_gpu_cases cuda_test.cpp)
target_link_libraries(seq2seq_gpu_cases PRIVATE seq2seq_headers)

foreach(place double gpu)
  add_executable(seq2seq_tests_on_${place})
  target_link_libraries(seq2seq_tests_on_${place} PRIVATE seq2seq_gpu_cases gpu_runner test_main seq2seq_parts t5_network)
  add_test(NAME seq2seq_tests_on_${place} COMMAND seq2seq_tests_on_${place})
  set_tests_properties(seq2seq_tests_on_${place} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
endforeach()
target_link_libraries(seq2seq_tests_on_gpu PRIVATE seq2seq_cuda)

target_sources(seq2seq_tests_on_double PRIVATE cuda_double_test.cpp)
target_link_libraries(seq2seq_tests_on_double PRIVATE seq2seq_cuda_double)
target_compile_options(seq2seq_tests_on_double PRIVATE -O0)
target_compile_definitions(seq2seq_tests_on_double PRIVATE SEQ2SEQ_PROGRAM="$<TARGET_FILE:seq2seq_on_double>")
add_dependencies(seq2seq_tests_on_double seq2seq_on_double)
