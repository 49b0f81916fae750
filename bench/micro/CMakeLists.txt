# Not in the default build: ./run build micro
find_package(benchmark QUIET)
if(benchmark_FOUND)
  accel_add_benchmark(micro micro.cpp)
  target_link_libraries(micro_objects PUBLIC benchmark::benchmark)
  set_target_properties(micro micro_objects PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
