cmake_minimum_required(VERSION 3.22)
project(accel VERSION 0.2.0 DESCRIPTION "Data-parallel training in C++20, with no framework" LANGUAGES CXX)

option(ACCEL_BUILD_EXAMPLES "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(ACCEL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ACCEL_INSTALL "Install the headers and the CMake package" ${PROJECT_IS_TOP_LEVEL})

find_package(Threads REQUIRED)

add_library(accel INTERFACE)
add_library(accel::accel ALIAS accel)
target_include_directories(accel INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(accel INTERFACE cxx_std_20)
target_link_libraries(accel INTERFACE Threads::Threads)

if(ACCEL_BUILD_EXAMPLES OR ACCEL_BUILD_TESTS)
  include(cmake/Development.cmake)
endif()

set(accel_sources ${PROJECT_SOURCE_DIR}/src)
include(cmake/Compiled.cmake)
include(cmake/OptionalPart.cmake)
include(cmake/Torch.cmake)  # Before NCCL, which it may choose.
include(cmake/Nccl.cmake)
include(cmake/Gloo.cmake)
if(ACCEL_INSTALL)
  include(cmake/Install.cmake)
endif()

if(ACCEL_BUILD_EXAMPLES OR ACCEL_BUILD_TESTS)
  accel_check_compiled_parts()
  include(cmake/Cublas.cmake)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(ACCEL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
