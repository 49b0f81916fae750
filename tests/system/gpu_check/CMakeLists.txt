add_test(NAME gpu_check_script COMMAND python3 -B ${PROJECT_SOURCE_DIR}/tests/support/unittests.py
                                       ${CMAKE_CURRENT_SOURCE_DIR} test_gpu_check)
