add_executable(flat_trainer main.cpp)
target_link_libraries(flat_trainer PRIVATE accel_development)
target_compile_options(flat_trainer PRIVATE -O1)  # The model is tiny, so a shorter build matters more.
