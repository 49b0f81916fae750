if(NOT TARGET t5)
  return()
endif()

set(programs T5_PROGRAM=$<TARGET_FILE:t5>)
set(groups Training Refusals)
if(TARGET seq2seq_cuda_double)
  add_executable(t5_on_double $<TARGET_OBJECTS:t5>)
  target_link_libraries(t5_on_double PRIVATE t5_parts seq2seq_cuda_double $<TARGET_NAME_IF_EXISTS:accel::gloo>)
  add_dependencies(t5_on_double t5)
  list(APPEND programs T5_ON_DOUBLE=$<TARGET_FILE:t5_on_double>)
  list(APPEND groups OnDouble)
endif()

foreach(group IN LISTS groups)
  add_test(NAME t5.${group} COMMAND python3 -B ${PROJECT_SOURCE_DIR}/tests/support/unittests.py
                                    ${CMAKE_CURRENT_SOURCE_DIR} test_t5.${group})
  set_tests_properties(t5.${group} PROPERTIES TIMEOUT 600 ENVIRONMENT "${programs}")
endforeach()
