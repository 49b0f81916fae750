if(TARGET accel::torch)
  add_executable(classifier main.cpp)
  target_link_libraries(classifier PRIVATE accel::torch accel_development
    $<TARGET_NAME_IF_EXISTS:accel::nccl> $<TARGET_NAME_IF_EXISTS:accel::gloo>)
  target_compile_options(classifier PRIVATE -O0)  # All of its work is in the two libraries.
endif()
