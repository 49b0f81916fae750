# Defines accel::compiled: the same library as accel::accel, with its bodies compiled once and not in every file.
# Nothing here is built unless a target links it. accel_sources names the folder src.

add_library(accel_compiled STATIC EXCLUDE_FROM_ALL "${accel_sources}/launch.cpp" "${accel_sources}/shm.cpp")
add_library(accel::compiled ALIAS accel_compiled)
target_compile_definitions(accel_compiled PUBLIC ACCEL_COMPILED)
target_link_libraries(accel_compiled PUBLIC accel::accel)
# Whatever links it then has the property ACCEL_COMPILED.
set_target_properties(accel_compiled PROPERTIES INTERFACE_ACCEL_COMPILED ON COMPATIBLE_INTERFACE_BOOL ACCEL_COMPILED)

function(accel_set_compiled_flags target)
  # The flags of the user's own target do not reach this one, which would leave the allreduce unoptimised.
  if(NOT CMAKE_CXX_FLAGS MATCHES "(^| )-O")
    target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O2>)
  endif()
  # So that a shared library can link it, at no cost to inlining.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
endfunction()
accel_set_compiled_flags(accel_compiled)

# accel_add_compiled_backend(name include_folders...): the object library accel_NAME_compiled.
function(accel_add_compiled_backend name)
  string(TOUPPER ${name} switch)
  add_library(accel_${name}_compiled OBJECT EXCLUDE_FROM_ALL "${accel_sources}/${name}.cpp")
  target_compile_definitions(accel_${name}_compiled PRIVATE ACCEL_COMPILED ACCEL_WITH_${switch})
  target_include_directories(accel_${name}_compiled SYSTEM PRIVATE ${ARGN})
  target_link_libraries(accel_${name}_compiled PRIVATE accel::accel)
  accel_set_compiled_flags(accel_${name}_compiled)
endfunction()

# Gives those objects to whatever links both `target` and accel::compiled, in either order.
function(accel_offer_compiled_backend target name)
  target_sources(${target} INTERFACE
    "$<$<BOOL:$<TARGET_PROPERTY:ACCEL_COMPILED>>:$<TARGET_OBJECTS:accel_${name}_compiled>>")
endfunction()
