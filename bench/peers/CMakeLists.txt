# The MPI libraries that accel is compared with. `./run bench` builds them; the default build does not.

function(accel_add_peer name)
  add_executable(${name} EXCLUDE_FROM_ALL mpi_perf.cpp)
  target_link_libraries(${name} PRIVATE bench_sweep ${ARGN})
  target_compile_definitions(${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endfunction()

# Not by FindMPI, which finds only one MPI.
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(ompi QUIET IMPORTED_TARGET ompi)
  if(ompi_FOUND)
    accel_add_peer(system_mpi_perf PkgConfig::ompi)
  endif()
endif()

set(ACCEL_PEER_MPIS "" CACHE STRING "Folders that each hold an MPI library. A folder NAME gives the target NAME_perf")
foreach(folder IN LISTS ACCEL_PEER_MPIS)
  if(EXISTS ${folder}/lib/libmpi.so)
    cmake_path(GET folder FILENAME name)
    accel_add_peer(${name}_perf ${folder}/lib/libmpi.so)
    target_include_directories(${name}_perf SYSTEM PRIVATE ${folder}/include)
  endif()
endforeach()
