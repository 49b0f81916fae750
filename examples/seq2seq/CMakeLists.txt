if(TARGET seq2seq_common)
  accel_add_transformer(seq2seq architecture.cpp dataset.cpp options.cpp results.cpp sagemaker.cpp saved_model.cpp
                        score.cpp task.cpp transcribe.cpp)
endif()
