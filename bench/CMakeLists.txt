set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(bench_common STATIC common/internals.cpp)
target_link_libraries(bench_common PUBLIC accel_development)
target_compile_options(bench_common PRIVATE -O0)

# Only a loop of virtual calls in it is timed, so it is not worth a slow compile.
add_library(bench_sweep STATIC sweep/options.cpp sweep/sweep.cpp)
target_link_libraries(bench_sweep PUBLIC accel_development)
target_include_directories(bench_sweep PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(bench_sweep PRIVATE -O1)
set_target_properties(bench_sweep PROPERTIES UNITY_BUILD ON)

# accel_add_benchmark(name sources...): a program whose objects, NAME_objects, the tests link again with other GPUs.
function(accel_add_benchmark name)
  add_library(${name}_objects OBJECT ${ARGN})
  target_link_libraries(${name}_objects PUBLIC bench_common
    $<TARGET_NAME_IF_EXISTS:accel::nccl> $<TARGET_NAME_IF_EXISTS:accel::gloo>)
  target_compile_options(${name}_objects PRIVATE -O2)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}_objects)
endfunction()

accel_add_benchmark(all_reduce_perf all_reduce_perf.cpp)
target_link_libraries(all_reduce_perf PRIVATE bench_sweep)
foreach(collective all_gather reduce_scatter broadcast)
  file(CREATE_LINK all_reduce_perf ${CMAKE_CURRENT_BINARY_DIR}/${collective}_perf SYMBOLIC)
endforeach()

accel_add_subdirectories()
