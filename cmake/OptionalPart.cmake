# For the files that define a target only if its library is found. These are macros, so that they return from that file.

# Declares the switch ACCEL_<PART>, and leaves the file if it is off.
macro(accel_optional_part part target)
  set(ACCEL_${part} AUTO CACHE STRING "Define ${target}: AUTO, ON or OFF")
  set_property(CACHE ACCEL_${part} PROPERTY STRINGS AUTO ON OFF)
  if(NOT ACCEL_${part})
    return()
  endif()
endmacro()

# Leaves the file, which is an error if the part was asked for.
macro(accel_do_without part what why)
  if(ACCEL_${part} STREQUAL "AUTO")
    message(STATUS "accel: building without ${what}, because ${why}")
    return()
  endif()
  message(FATAL_ERROR "accel: ACCEL_${part} is ${ACCEL_${part}}, but ${why}")
endmacro()
