accel_add_test(launcher_tests discover_test.cpp parsers_test.cpp sagemaker_test.cpp)

add_executable(launch_probe probe.cpp)
target_link_libraries(launch_probe PRIVATE accel_development)
target_compile_options(launch_probe PRIVATE -O0)
set(backends shm)
if(TARGET accel_nccl_double)
  accel_use_double(launch_probe)
  string(APPEND backends ,nccl)
endif()
if(TARGET accel::gloo)
  target_link_libraries(launch_probe PRIVATE accel::gloo)
  string(APPEND backends ,gloo)
endif()

# Each is a test of its own, so that one which has to be skipped hides no other.
foreach(group situations.Situations starts.OneHost starts.ManyHosts starts.FirstProcess ports.ControlPort ports.Stores)
  add_test(NAME launch.${group} COMMAND python3 -B ${PROJECT_SOURCE_DIR}/tests/support/unittests.py
                                        ${CMAKE_CURRENT_SOURCE_DIR} test_${group})
  set_tests_properties(launch.${group} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77
                       ENVIRONMENT "PROBE_PROGRAM=$<TARGET_FILE:launch_probe>;PROBE_BACKENDS=${backends}")
endforeach()
