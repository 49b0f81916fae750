if(TARGET accel::torch)
  add_executable(resnet_step resnet_step.cpp)
  target_link_libraries(resnet_step PRIVATE bench_common accel::torch)
endif()
