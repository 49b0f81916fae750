file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
accel_add_test(unit_tests ${sources})
