# Settings for accel's own programs. None of them reaches a user's targets.

set(ACCEL_SANITIZE "" CACHE STRING "Sanitizers for accel's own programs, such as thread or address,undefined")
option(ACCEL_WERROR "Make warnings in accel's own programs errors" OFF)
option(ACCEL_HEADER_ONLY "Build accel's own programs without accel::compiled" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)

string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")  # The level that the manual's figures use.

find_program(ACCEL_CCACHE ccache)
foreach(language CXX CUDA)
  if(ACCEL_CCACHE AND NOT DEFINED CMAKE_${language}_COMPILER_LAUNCHER)
    # In depend mode a miss costs no second run of the preprocessor.
    set(CMAKE_${language}_COMPILER_LAUNCHER env CCACHE_DEPEND=1 "${ACCEL_CCACHE}")
  endif()
endforeach()

# The header-only library, with the warnings and sanitizers.
add_library(accel_header_only INTERFACE)
target_link_libraries(accel_header_only INTERFACE accel::accel)
target_compile_options(accel_header_only INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wconversion;$<$<BOOL:${ACCEL_WERROR}>:-Werror>>")
if(ACCEL_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE -O0)
  target_compile_options(accel_header_only INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${ACCEL_SANITIZE};-fno-sanitize-recover=all;-g1>")
  target_link_options(accel_header_only INTERFACE -fsanitize=${ACCEL_SANITIZE})
endif()

# What most programs here link.
add_library(accel_development INTERFACE)
target_link_libraries(accel_development INTERFACE accel_header_only $<$<NOT:$<BOOL:${ACCEL_HEADER_ONLY}>>:accel::compiled>)

# Gives accel::compiled and its backends the warnings and sanitizers too.
function(accel_check_compiled_parts)
  foreach(part accel_compiled accel_nccl_compiled accel_gloo_compiled)
    if(TARGET ${part})
      target_compile_options(${part} PRIVATE $<TARGET_PROPERTY:accel_header_only,INTERFACE_COMPILE_OPTIONS>)
    endif()
  endforeach()
endfunction()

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
