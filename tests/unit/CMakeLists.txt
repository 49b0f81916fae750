file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
accel_add_test(unit_tests ${sources})

file(GLOB sources CONFIGURE_DEPENDS launchers/*_test.cpp)
accel_add_test(launcher_tests ${sources})
