find_package(doctest REQUIRED)
find_package(nlohmann_json REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
include(support/double/double.cmake)

add_library(test_main STATIC support/main.cpp)
target_include_directories(test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS ACCEL_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
if(ACCEL_SANITIZE)
  target_compile_definitions(test_main INTERFACE ACCEL_TESTS_SANITIZED)
endif()
target_link_libraries(test_main PUBLIC accel_header_only doctest::doctest nlohmann_json::nlohmann_json)
target_compile_options(test_main PRIVATE -O0)

# accel_add_test(name [HEADER_ONLY] sources...): a doctest program. Its own code is one unoptimised unit, to keep the
# build short, and it runs the optimised accel::compiled.
function(accel_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg HEADER_ONLY "" "")
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE test_main $<$<NOT:$<BOOL:${arg_HEADER_ONLY}>>:accel_development>)
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
endfunction()

# accel_add_suite(name folder): the multi-rank suite on the backend of folder/backend_under_test.hpp.
function(accel_add_suite name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/suite/*.cpp)
  accel_add_test(${name} ${sources} ${ARGN})
  target_include_directories(${name} PRIVATE ${folder})
endfunction()

# accel_add_process_tests(prefix program source variable groups...): this folder's Python tests, which start a program
# that has every backend. They find it in VARIABLE_PROGRAM, and its backends in VARIABLE_BACKENDS.
function(accel_add_process_tests prefix program source variable)
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE accel_development)
  target_compile_options(${program} PRIVATE -O0)
  set(backends shm)
  if(TARGET accel_nccl_double)
    accel_use_double(${program})
    string(APPEND backends ,nccl)
  endif()
  if(TARGET accel::gloo)
    target_link_libraries(${program} PRIVATE accel::gloo)
    string(APPEND backends ,gloo)
  endif()

  # Each is a test of its own, so that one which has to be skipped hides no other.
  foreach(group IN LISTS ARGN)
    add_test(NAME ${prefix}.${group} COMMAND python3 -B ${PROJECT_SOURCE_DIR}/tests/support/unittests.py
                                             ${CMAKE_CURRENT_SOURCE_DIR} test_${group})
    set_tests_properties(${prefix}.${group} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77
                         ENVIRONMENT "${variable}_PROGRAM=$<TARGET_FILE:${program}>;${variable}_BACKENDS=${backends}")
  endforeach()
endfunction()

accel_add_subdirectories()
