find_package(Python3 REQUIRED COMPONENTS Interpreter)

accel_add_test(bench_sweep_test sweep_test.cpp)
target_link_libraries(bench_sweep_test PRIVATE bench_sweep)

# accel_test_benchmark(name libraries...): runs NAME_test.py on the CPU and, with a toolkit, on the CUDA double.
function(accel_test_benchmark name)
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
  add_test(NAME bench_${name} COMMAND Python3::Interpreter -B ${script})
  set_tests_properties(bench_${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "PROGRAM=$<TARGET_FILE:${name}>;ACCEL_BACKEND=shm")
  if(TARGET accel_nccl_double)
    add_executable(${name}_on_double $<TARGET_OBJECTS:${name}_objects>)
    target_link_libraries(${name}_on_double PRIVATE ${ARGN} bench_common accel_nccl_double $<TARGET_NAME_IF_EXISTS:accel::gloo>)
    add_test(NAME bench_${name}_on_double COMMAND Python3::Interpreter -B ${script})
    set_tests_properties(bench_${name}_on_double PROPERTIES TIMEOUT 600
      ENVIRONMENT "PROGRAM=$<TARGET_FILE:${name}_on_double>;ACCEL_BACKEND=nccl;CUDA_DOUBLE_LAG_MS=0")
  endif()
endfunction()

accel_test_benchmark(all_reduce_perf bench_sweep)
if(TARGET accel::gloo)
  add_test(NAME bench_two_hosts COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/two_hosts.sh $<TARGET_FILE:all_reduce_perf>)
  set_tests_properties(bench_two_hosts PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
endif()
if(TARGET step)
  accel_test_benchmark(step ${OPENBLAS_LIBRARY})
endif()
