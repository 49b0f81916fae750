find_package(Python3 REQUIRED COMPONENTS Interpreter)

accel_add_test(bench_sweep_test diagnosis_test.cpp sweep_test.cpp)
target_link_libraries(bench_sweep_test PRIVATE cluster_diagnosis)

# accel_test_benchmark(name libraries...): runs NAME_test.py on the CPU and, with a toolkit, on the CUDA double.
function(accel_test_benchmark name)
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
  add_test(NAME bench_${name} COMMAND Python3::Interpreter -B ${script})
  set_tests_properties(bench_${name} PROPERTIES TIMEOUT 600
    ENVIRONMENT "PROGRAM=$<TARGET_FILE:${name}>;ACCEL_BACKEND=shm;HAS_GLOO=$<TARGET_EXISTS:accel::gloo>")
  if(TARGET accel_nccl_double)
    add_executable(${name}_on_double $<TARGET_OBJECTS:${name}_objects>)
    target_link_libraries(${name}_on_double PRIVATE ${ARGN} bench_common accel_nccl_double $<TARGET_NAME_IF_EXISTS:accel::gloo>)
    add_test(NAME bench_${name}_on_double COMMAND Python3::Interpreter -B ${script})
    set_tests_properties(bench_${name}_on_double PROPERTIES TIMEOUT 600
      ENVIRONMENT "PROGRAM=$<TARGET_FILE:${name}_on_double>;ACCEL_BACKEND=nccl;CUDA_DOUBLE_LAG_MS=0")
  endif()
endfunction()

accel_test_benchmark(all_reduce_perf bench_sweep)
accel_test_benchmark(cluster_check cluster_processes)
if(TARGET cluster_check_on_double)
  accel_host_kernels(cluster_check_on_double ${PROJECT_SOURCE_DIR}/bench/cluster/kernels.cu)
endif()
if(ACCEL_INSTALL)
  add_test(NAME bench_installed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})
endif()
if(TARGET accel::gloo)
  add_test(NAME bench_two_hosts COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/two_hosts.sh $<TARGET_FILE:all_reduce_perf>)
  set_tests_properties(bench_two_hosts PROPERTIES TIMEOUT 120 SKIP_RETURN_CODE 77)
  # What is slow is so much slower than a busy machine makes anything, that the test does not depend on the machine.
  add_test(NAME bench_shaped_links COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/tests/system/cluster/trials.py
    --program $<TARGET_FILE:cluster_check> --trials 1 --kinds both --mbit 16 --share 0.06
    -- -g 1 --size 64K --min-time 0 --slow-below 0.2)
  set_tests_properties(bench_shaped_links PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77 COST 40)
endif()
if(TARGET step)
  accel_test_benchmark(step ${OPENBLAS_LIBRARY})
endif()
