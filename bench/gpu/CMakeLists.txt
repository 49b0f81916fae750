if(TARGET accel::nccl)
  accel_add_benchmark(gpu_step gpu_step.cpp)
endif()
