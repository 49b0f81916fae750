if(NOT TARGET accel::nccl)
  return()
endif()

accel_add_benchmark(gpu_step gpu_step.cpp)
target_sources(gpu_step PRIVATE kernels.cu)
set_target_properties(gpu_step PROPERTIES CUDA_STANDARD 20)

accel_add_benchmark(gpu_send gpu_send.cpp)
target_compile_options(gpu_send_objects PRIVATE -O1)  # All of its time is spent inside NCCL.
