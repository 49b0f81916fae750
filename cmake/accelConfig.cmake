# find_package(accel) gives accel::accel and accel::compiled. The components nccl, gloo and torch add targets of those names.
cmake_policy(VERSION 3.22)

include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/accelTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/OptionalPart.cmake")

get_filename_component(accel_sources "${CMAKE_CURRENT_LIST_DIR}/../../accel/src" ABSOLUTE)
if(NOT TARGET accel::compiled)
  include("${CMAKE_CURRENT_LIST_DIR}/Compiled.cmake")
endif()
if("torch" IN_LIST accel_FIND_COMPONENTS AND NOT TARGET accel::torch)
  include("${CMAKE_CURRENT_LIST_DIR}/Torch.cmake")  # Before NCCL, which it may choose.
endif()

foreach(accel_component IN LISTS accel_FIND_COMPONENTS)
  if(accel_component STREQUAL "nccl" AND NOT TARGET accel::nccl)
    include("${CMAKE_CURRENT_LIST_DIR}/Nccl.cmake")
  elseif(accel_component STREQUAL "gloo" AND NOT TARGET accel::gloo)
    include("${CMAKE_CURRENT_LIST_DIR}/Gloo.cmake")
  endif()
  set(accel_${accel_component}_FOUND FALSE)
  if(TARGET accel::${accel_component})
    set(accel_${accel_component}_FOUND TRUE)
  elseif(accel_FIND_REQUIRED_${accel_component})
    set(accel_FOUND FALSE)
    set(accel_NOT_FOUND_MESSAGE
        "accel's component '${accel_component}' cannot be had. Its components are accel, compiled, nccl, gloo and torch, and a line above says what one of those lacks.")
  endif()
endforeach()
