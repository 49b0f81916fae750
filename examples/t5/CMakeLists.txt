if(NOT TARGET seq2seq_common)
  return()
endif()

# The network alone, which a benchmark uses without a tokenizer.
add_library(t5_network STATIC architecture.cpp config.cpp)
target_compile_options(t5_network PRIVATE -O0)
target_link_libraries(t5_network PUBLIC seq2seq_common)
set_target_properties(t5_network PROPERTIES UNITY_BUILD ON)

find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_processor.h)
find_library(SENTENCEPIECE_LIBRARY sentencepiece)
if(NOT SENTENCEPIECE_INCLUDE_DIR OR NOT SENTENCEPIECE_LIBRARY)
  message(WARNING "Leaving out the t5 example: SentencePiece was not found. On Debian, install libsentencepiece-dev.")
  return()
endif()

accel_add_transformer(t5 options.cpp pretrained.cpp results.cpp scores.cpp task.cpp tokenizer.cpp)
target_include_directories(t5_parts SYSTEM PUBLIC ${SENTENCEPIECE_INCLUDE_DIR})
target_link_libraries(t5_parts PUBLIC t5_network PRIVATE ${SENTENCEPIECE_LIBRARY})
