# A user's project, which check.sh copies out of the checkout.
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES CXX)

if(ROUTE STREQUAL "package")
  find_package(accel 0.1 REQUIRED COMPONENTS accel ${COMPONENTS})
elseif(ROUTE STREQUAL "fetch")
  include(FetchContent)
  FetchContent_Declare(accel GIT_REPOSITORY "${ACCEL_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(accel)
else()
  add_subdirectory("${ACCEL_SOURCE}" accel)
endif()

add_executable(minimal minimal.cpp)
target_link_libraries(minimal PRIVATE accel::accel)

foreach(backend IN LISTS COMPONENTS)
  add_executable(on_${backend} on_backend.cpp)
  target_link_libraries(on_${backend} PRIVATE accel::${backend})
endforeach()

# accel::compiled comes last, and must still bring the bodies of both backends.
add_executable(compiled EXCLUDE_FROM_ALL on_backend.cpp)
list(TRANSFORM COMPONENTS PREPEND accel::)
target_link_libraries(compiled PRIVATE ${COMPONENTS} accel::compiled)
