add_test(NAME sharded_example COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_sharded.py $<TARGET_FILE:sharded>)
