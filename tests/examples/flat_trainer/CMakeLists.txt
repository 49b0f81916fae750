# It borrows the launcher tests' way of starting ranks by hand.
set(launchers ${PROJECT_SOURCE_DIR}/tests/system/launchers)
add_test(NAME flat_trainer COMMAND python3 -B ${PROJECT_SOURCE_DIR}/tests/support/unittests.py ${launchers} test_flat_trainer)
set_tests_properties(flat_trainer PROPERTIES TIMEOUT 600 ENVIRONMENT
  "PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR};PROBE_PROGRAM=$<TARGET_FILE:flat_trainer>;PROBE_BACKENDS=shm")
