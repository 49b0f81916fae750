if(NOT TARGET seq2seq)
  return()
endif()

accel_add_test(seq2seq_tests data_test.cpp model_test.cpp program_test.cpp ranks_test.cpp report_test.cpp)
target_link_libraries(seq2seq_tests PRIVATE seq2seq_common)
target_compile_definitions(seq2seq_tests PRIVATE SEQ2SEQ_PROGRAM="$<TARGET_FILE:seq2seq>")
add_dependencies(seq2seq_tests seq2seq)
