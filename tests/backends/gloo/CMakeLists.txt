if(NOT TARGET accel::gloo)
  add_test(NAME gloo_suite COMMAND sh -c "echo 'Gloo was not found.'; exit 77")
  set_tests_properties(gloo_suite PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

accel_add_suite(gloo_suite ${CMAKE_CURRENT_SOURCE_DIR} hosts.cpp checkpoint_hosts.cpp)
target_link_libraries(gloo_suite PRIVATE accel::gloo)
