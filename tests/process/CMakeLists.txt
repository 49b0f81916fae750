add_executable(process_subject subject.cpp)
target_link_libraries(process_subject PRIVATE accel_development)
target_compile_options(process_subject PRIVATE -O0)
set(backends shm)
if(TARGET accel_nccl_double)
  accel_use_double(process_subject)
  string(APPEND backends ,nccl)
endif()
if(TARGET accel::gloo)
  target_link_libraries(process_subject PRIVATE accel::gloo)
  string(APPEND backends ,gloo)
endif()

# Each is a test of its own, so that one which has to be skipped hides no other.
foreach(group faults.Shm faults.Gloo faults.Nccl faults.Join signals.Shm signals.Gloo signals.Nccl
              signals.Keyboard launcher.Endings launcher.Output resources.Scale resources.Namespaces)
  add_test(NAME process.${group} COMMAND python3 -B ${PROJECT_SOURCE_DIR}/tests/support/unittests.py
                                         ${CMAKE_CURRENT_SOURCE_DIR} test_${group})
  set_tests_properties(process.${group} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77
                       ENVIRONMENT "SUBJECT_PROGRAM=$<TARGET_FILE:process_subject>;SUBJECT_BACKENDS=${backends}")
endforeach()
