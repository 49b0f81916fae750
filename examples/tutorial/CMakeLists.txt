# The lessons' pages build them with one line each, and the test of the docs runs those lines. These targets serve
# editors and clang-tidy.
file(GLOB lessons CONFIGURE_DEPENDS *.cpp)
foreach(lesson IN LISTS lessons)
  cmake_path(GET lesson STEM name)
  add_executable(lesson_${name} EXCLUDE_FROM_ALL ${lesson})
  target_link_libraries(lesson_${name} PRIVATE accel_development)
endforeach()
