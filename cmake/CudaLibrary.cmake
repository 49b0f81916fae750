# accel_find_cuda_library(NAME HEADER file NAMES libraries... ROOTS folders... HINTS folders... WHEELS packages...)
#
# Sets NAME_INCLUDE_DIR and NAME_LIBRARY, or neither. It takes both from one place, so that their versions agree: the
# first that has them of ROOTS, CMAKE_PREFIX_PATH, HINTS, the toolkit, the system, and those packages under `nvidia` of
# python3, where PyTorch's wheels put them. A wheel has no unversioned library, so NAMES should list the versioned one.
include_guard(GLOBAL)

function(accel_find_cuda_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" HEADER "NAMES;ROOTS;HINTS;WHEELS")
  get_filename_component(toolkit "${CMAKE_CUDA_COMPILER}/../.." ABSOLUTE)
  file(REAL_PATH "${CMAKE_CUDA_COMPILER}" linked_toolkit)
  get_filename_component(linked_toolkit "${linked_toolkit}/../.." ABSOLUTE)
  foreach(place IN LISTS arg_ROOTS ITEMS prefixes ${arg_HINTS} "${toolkit}" "${linked_toolkit}" system wheels)
    if(place STREQUAL "prefixes")
      set(where NO_SYSTEM_ENVIRONMENT_PATH NO_CMAKE_SYSTEM_PATH)
    elseif(place STREQUAL "system")
      set(where HINTS ${arg_ROOTS} ${arg_HINTS} "${toolkit}")  # Only here may the two lie apart.
    elseif(place STREQUAL "wheels")
      execute_process(COMMAND python3 -c "import sys, nvidia
print(*(f'{root}/{package}' for package in sys.argv[1:] for root in nvidia.__path__), sep=';', end='')" ${arg_WHEELS}
                      OUTPUT_VARIABLE packages ERROR_QUIET)
      set(where PATHS ${packages} NO_DEFAULT_PATH)
    else()
      set(where PATHS "${place}" "${place}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux" NO_DEFAULT_PATH)
    endif()
    # A variable that the user has set, or that an earlier run has cached, is kept.
    set(accel_headers "${${name}_INCLUDE_DIR}")
    set(accel_library "${${name}_LIBRARY}")
    if(NOT accel_headers)
      unset(accel_headers)
      find_path(accel_headers ${arg_HEADER} ${where} PATH_SUFFIXES include NO_CACHE)
    endif()
    if(NOT accel_library)
      unset(accel_library)
      find_library(accel_library NAMES ${arg_NAMES} NAMES_PER_DIR ${where}
                   PATH_SUFFIXES lib64 lib lib/${CMAKE_LIBRARY_ARCHITECTURE} NO_CACHE)
    endif()
    if(accel_headers AND accel_library)
      set(${name}_INCLUDE_DIR "${accel_headers}" CACHE PATH "The folder of ${arg_HEADER}" FORCE)
      set(${name}_LIBRARY "${accel_library}" CACHE FILEPATH "The library of ${arg_HEADER}" FORCE)
      return()
    endif()
  endforeach()
  set(${name}_INCLUDE_DIR ${name}_INCLUDE_DIR-NOTFOUND PARENT_SCOPE)
  set(${name}_LIBRARY ${name}_LIBRARY-NOTFOUND PARENT_SCOPE)
endfunction()
