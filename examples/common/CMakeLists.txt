find_path(OPENBLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas)
find_library(OPENBLAS_LIBRARY openblas)
find_path(ICU_INCLUDE_DIR unicode/ucnv.h)
find_library(ICU_UC_LIBRARY icuuc)
find_library(ICU_DATA_LIBRARY icudata)
find_path(LIBCSV_INCLUDE_DIR csv.h)
find_library(LIBCSV_LIBRARY csv)
find_path(CLI11_INCLUDE_DIR CLI/App.hpp)
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp)
foreach(needed OPENBLAS_INCLUDE_DIR OPENBLAS_LIBRARY ICU_INCLUDE_DIR ICU_UC_LIBRARY ICU_DATA_LIBRARY
               LIBCSV_INCLUDE_DIR LIBCSV_LIBRARY CLI11_INCLUDE_DIR JSON_INCLUDE_DIR)
  if(NOT ${needed})
    message(WARNING "Leaving out the seq2seq and t5 examples: ${needed} was not found. On Debian, install "
                    "libopenblas-dev libicu-dev libcsv-dev libcli11-dev nlohmann-json3-dev.")
    return()
  endif()
endforeach()

if(TARGET accel::nccl AND NOT TARGET cublas_headers)  # They would leave this machine's GPUs idle.
  message(WARNING "Leaving out the seq2seq and t5 examples: cuBLAS was not found. Install it with the CUDA toolkit or "
                  "with PyTorch, or set CUBLAS_ROOT. To build for the CPU alone, set ACCEL_NCCL to OFF.")
  return()
endif()

add_library(seq2seq_headers INTERFACE)
target_include_directories(seq2seq_headers INTERFACE . ..)
target_include_directories(seq2seq_headers SYSTEM INTERFACE ${OPENBLAS_INCLUDE_DIR} ${ICU_INCLUDE_DIR}
                                                            ${LIBCSV_INCLUDE_DIR} ${CLI11_INCLUDE_DIR} ${JSON_INCLUDE_DIR})
target_link_libraries(seq2seq_headers INTERFACE accel_development)

# The flags let the compiler vectorise sums and selections. Unlike -ffast-math, they keep infinities and NaNs.
add_library(seq2seq_cpu STATIC cpu/attention.cpp cpu/floats.cpp cpu/gemm.cpp cpu/linear.cpp cpu/operations.cpp
                               cpu/sparse.cpp)
target_compile_options(seq2seq_cpu PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3> -fassociative-math -fno-signed-zeros
                                           -fno-trapping-math -fno-math-errno)
# Attention's vectors run along a head. Its other loops are too short to gain from them.
set_source_files_properties(cpu/attention.cpp PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)
target_link_libraries(seq2seq_cpu PUBLIC seq2seq_headers PRIVATE ${OPENBLAS_LIBRARY})

# No time is spent here, so it is optimised only lightly.
add_library(seq2seq_common STATIC
  data/columns.cpp data/corpus.cpp data/dictionary.cpp data/files.cpp data/layout.cpp data/lines.cpp data/reading.cpp
  data/table.cpp data/text.cpp
  model/beam_search.cpp model/blocks.cpp model/generation.cpp model/layers.cpp model/model.cpp model/stack.cpp
  model/weights.cpp
  report/loss_picture.cpp report/progress.cpp report/report.cpp
  flags.cpp)
target_compile_options(seq2seq_common PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
set_source_files_properties(flags.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(seq2seq_common PUBLIC seq2seq_cpu PRIVATE ${ICU_UC_LIBRARY} ${ICU_DATA_LIBRARY} ${LIBCSV_LIBRARY})
set_target_properties(seq2seq_cpu seq2seq_common PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(TARGET accel::nccl)
  add_library(seq2seq_cublas_api STATIC cuda/cublas_api.cpp)
  target_compile_definitions(seq2seq_cublas_api PRIVATE SEQ2SEQ_CUBLAS_PATH="${CUBLAS_LIBRARY}")
  target_link_libraries(seq2seq_cublas_api PUBLIC seq2seq_headers cublas_headers PRIVATE ${CMAKE_DL_LIBS})

  add_library(seq2seq_cuda STATIC cuda/cublas.cpp cuda/operations.cu)
  set_target_properties(seq2seq_cuda PROPERTIES CUDA_STANDARD 20)
  target_link_libraries(seq2seq_cuda PUBLIC seq2seq_cublas_api accel::nccl)
endif()

# accel_add_transformer(name sources...): the program `name` from main.cpp, and the library `name`_parts from the rest.
function(accel_add_transformer name)
  add_library(${name}_parts STATIC ${ARGN})
  target_compile_options(${name}_parts PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
  target_link_libraries(${name}_parts PUBLIC seq2seq_common)
  set_target_properties(${name}_parts PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

  accel_add_program(${name} main.cpp)
  target_compile_options(${name} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
  target_link_libraries(${name} PRIVATE ${name}_parts $<TARGET_NAME_IF_EXISTS:seq2seq_cuda>)
endfunction()
