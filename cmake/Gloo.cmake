# Defines accel::gloo where Gloo is installed. Linking it adds the Gloo backend to <accel/ddp.hpp>.
#
#   ACCEL_GLOO  AUTO, ON (its absence is an error) or OFF
#   Gloo_ROOT   where to look first

accel_optional_part(GLOO accel::gloo)

find_path(GLOO_INCLUDE_DIR gloo/transport/tcp/device.h HINTS ${Gloo_ROOT} ENV Gloo_ROOT PATH_SUFFIXES include)
find_library(GLOO_LIBRARY gloo HINTS ${Gloo_ROOT} ENV Gloo_ROOT PATH_SUFFIXES lib lib64)
if(NOT GLOO_INCLUDE_DIR OR NOT GLOO_LIBRARY)
  accel_do_without(GLOO "the Gloo backend" "Gloo was not found. Install libgloo-dev, or set Gloo_ROOT.")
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
