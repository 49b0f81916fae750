# Settings for accel's own programs. None of them reaches a user's targets.

set(ACCEL_SANITIZE "" CACHE STRING "Sanitizers for accel's own programs, such as thread or address,undefined")
option(ACCEL_WERROR "Make warnings in accel's own programs errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)

add_library(accel_development INTERFACE)
target_link_libraries(accel_development INTERFACE accel::accel)
target_compile_options(accel_development INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wconversion;$<$<BOOL:${ACCEL_WERROR}>:-Werror>>")
if(ACCEL_SANITIZE)
  target_compile_options(accel_development INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${ACCEL_SANITIZE};-fno-sanitize-recover=all;-g1>")
  target_link_options(accel_development INTERFACE -fsanitize=${ACCEL_SANITIZE})
endif()

# accel_add_program(name sources...): a program with every backend that was found.
function(accel_add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE accel_development
    $<TARGET_NAME_IF_EXISTS:accel::nccl> $<TARGET_NAME_IF_EXISTS:accel::gloo>)
endfunction()

# Adds every folder here that has a CMakeLists.txt. Each builds in NAME.dir, so that a program can be called NAME.
function(accel_add_subdirectories)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    add_subdirectory(${name} ${name}.dir)
  endforeach()
endfunction()
