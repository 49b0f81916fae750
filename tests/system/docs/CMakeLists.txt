find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME docs_pages COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_pages.py)

add_subdirectory(snippets)

add_test(NAME first_example COMMAND first)
set_tests_properties(first_example PROPERTIES ENVIRONMENT "ACCEL_BACKEND=shm;ACCEL_NPROC=2"
                     PASS_REGULAR_EXPRESSION "The sum over 2 ranks is 3")

add_test(NAME groups_example COMMAND groups)
set_tests_properties(groups_example PROPERTIES ENVIRONMENT "ACCEL_BACKEND=shm;ACCEL_NPROC=3"
                     PASS_REGULAR_EXPRESSION "rank 1: 3 on its host, 1 across, was passed 0, owns 1 to 7")

if(TARGET accel_nccl_double)
  accel_add_double_program(cuda_lesson_on_double ${PROJECT_SOURCE_DIR}/examples/tutorial/12_streams.cu)
  target_compile_options(cuda_lesson_on_double PRIVATE -O0)
  add_test(NAME cuda_lesson COMMAND cuda_lesson_on_double)
  add_test(NAME cuda_lesson_mistake COMMAND cuda_lesson_on_double --mistake)
  set_tests_properties(cuda_lesson cuda_lesson_mistake PROPERTIES ENVIRONMENT "CUDA_DOUBLE_GPUS=2;CUDA_DOUBLE_LAG_MS=20000")
  set_tests_properties(cuda_lesson PROPERTIES PASS_REGULAR_EXPRESSION "2 GPUs: sum 3\n")
  set_tests_properties(cuda_lesson_mistake PROPERTIES PASS_REGULAR_EXPRESSION "2 GPUs: sum [0-2]\n")

  foreach(gpus 1 3 8)
    add_test(NAME cuda_lesson_on_${gpus} COMMAND cuda_lesson_on_double)
    add_test(NAME cuda_lesson_mistake_on_${gpus} COMMAND cuda_lesson_on_double --mistake)
    set_tests_properties(cuda_lesson_on_${gpus} cuda_lesson_mistake_on_${gpus}
                         PROPERTIES ENVIRONMENT "CUDA_DOUBLE_GPUS=${gpus}")
  endforeach()
endif()
