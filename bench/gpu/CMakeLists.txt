if(NOT TARGET accel::nccl)
  return()
endif()

accel_add_benchmark(gpu_step gpu_step.cpp)
target_sources(gpu_step PRIVATE kernels.cu)
set_target_properties(gpu_step PROPERTIES CUDA_STANDARD 20)

accel_add_benchmark(gpu_send gpu_send.cpp)
target_compile_options(gpu_send_objects PRIVATE -O1)  # All of its time is spent inside NCCL.

if(TARGET t5_network)
  add_library(t5_step_objects OBJECT t5_step.cpp)
  target_link_libraries(t5_step_objects PUBLIC t5_network accel::nccl)
  target_compile_options(t5_step_objects PRIVATE -O1)
  add_executable(t5_step)
  target_link_libraries(t5_step PRIVATE t5_step_objects seq2seq_cuda)
endif()
