# Defines accel::gloo where Gloo is installed. Linking it adds the Gloo backend to <accel/ddp.hpp>.
#
#   ACCEL_GLOO  AUTO, ON (its absence is an error) or OFF
#   Gloo_ROOT   where to look first

set(ACCEL_GLOO AUTO CACHE STRING "Build the Gloo backend: AUTO, ON or OFF")
set_property(CACHE ACCEL_GLOO PROPERTY STRINGS AUTO ON OFF)
if(NOT ACCEL_GLOO)
  return()
endif()

find_path(GLOO_INCLUDE_DIR gloo/transport/tcp/device.h HINTS ${Gloo_ROOT} ENV Gloo_ROOT PATH_SUFFIXES include)
find_library(GLOO_LIBRARY gloo HINTS ${Gloo_ROOT} ENV Gloo_ROOT PATH_SUFFIXES lib lib64)
if(NOT GLOO_INCLUDE_DIR OR NOT GLOO_LIBRARY)
  set(accel_why "Gloo was not found. Install libgloo-dev, or set Gloo_ROOT.")
  if(NOT ACCEL_GLOO STREQUAL "AUTO")
    message(FATAL_ERROR "accel: ACCEL_GLOO is ${ACCEL_GLOO}, but ${accel_why}")
  endif()
  message(STATUS "accel: building without the Gloo backend, because ${accel_why}")
  return()
endif()

add_library(accel_gloo INTERFACE)
add_library(accel::gloo ALIAS accel_gloo)
target_compile_definitions(accel_gloo INTERFACE ACCEL_WITH_GLOO)
target_include_directories(accel_gloo SYSTEM INTERFACE "$<BUILD_INTERFACE:${GLOO_INCLUDE_DIR}>")
target_link_libraries(accel_gloo INTERFACE accel::accel "${GLOO_LIBRARY}")
# libtorch exports another Gloo under the same names. Options come before all libraries, so this one wins in any order.
target_link_options(accel_gloo INTERFACE
  "$<HOST_LINK:LINKER:SHELL:--push-state --no-as-needed \"${GLOO_LIBRARY}\" --pop-state>")

accel_add_compiled_backend(gloo "${GLOO_INCLUDE_DIR}")
accel_offer_compiled_backend(accel_gloo gloo)
