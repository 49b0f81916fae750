# Students build with the Makefile, and so does the course's test. These targets serve editors and clang-tidy.
file(GLOB programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp checks/*.cpp)
list(REMOVE_ITEM programs cell.cpp)  # The notebook writes it.

# The checks find the solutions here, so one more file includes the exercises.
file(GLOB exercises CONFIGURE_DEPENDS exercises/*.hpp)
list(TRANSFORM exercises REPLACE ".+" "#include \"\\0\"\n")
list(JOIN exercises "" includes)
file(CONFIGURE OUTPUT exercises.cpp CONTENT "${includes}")

add_library(course OBJECT EXCLUDE_FROM_ALL ${programs} ${CMAKE_CURRENT_BINARY_DIR}/exercises.cpp)
target_include_directories(course PRIVATE solutions)
target_link_libraries(course PRIVATE accel_development)
