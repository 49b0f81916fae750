add_test(NAME header_layers COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/layers.py ${PROJECT_SOURCE_DIR}/include)

# Every header as a translation unit of its own. Linking them together exposes a definition that lacks `inline`.
# It takes a second a header, so it is not part of the default build: `./run headers` makes it.
file(GLOB_RECURSE headers RELATIVE ${PROJECT_SOURCE_DIR}/include CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.hpp)
if(NOT TARGET accel::nccl)
  list(FILTER headers EXCLUDE REGEX "cuda|nccl")
endif()
if(NOT TARGET accel::gloo)
  list(FILTER headers EXCLUDE REGEX "gloo")
endif()
if(NOT TARGET accel::torch)
  list(FILTER headers EXCLUDE REGEX "/torch[/.]")
endif()

set(units ${CMAKE_CURRENT_BINARY_DIR}/main.cpp)
file(CONFIGURE OUTPUT ${units} CONTENT "int main() {}\n")
foreach(header IN LISTS headers)
  string(MAKE_C_IDENTIFIER ${header} name)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "#include <@header@>\n" @ONLY)
  list(APPEND units ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
endforeach()
add_executable(headers_alone ${units})
target_link_libraries(headers_alone PRIVATE accel_header_only
  $<TARGET_NAME_IF_EXISTS:accel::nccl> $<TARGET_NAME_IF_EXISTS:accel::gloo> $<TARGET_NAME_IF_EXISTS:accel::torch>)
target_compile_options(headers_alone PRIVATE -O0)
set_target_properties(headers_alone PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
