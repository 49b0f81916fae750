# A header inherits its user's flags. Linking with -Ofast also makes the processor flush subnormal floats to zero.
accel_add_test(ofast_tests HEADER_ONLY flags.cpp ../../suite/precision.cpp ../../unit/half_test.cpp)
target_include_directories(ofast_tests PRIVATE ../shm)
target_compile_options(ofast_tests PRIVATE -Ofast $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated;-Wno-unknown-warning-option>)
target_link_options(ofast_tests PRIVATE -ffast-math)
