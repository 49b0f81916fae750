# The libraries that accel is compared with. `./run bench` builds them; the default build does not.

function(accel_add_peer name source)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE bench_sweep ${ARGN})
endfunction()

# By pkg-config, because FindMPI finds only one MPI.
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  foreach(mpi ompi mpich)
    pkg_check_modules(${mpi} QUIET IMPORTED_TARGET ${mpi})
    if(${mpi}_FOUND)
      accel_add_peer(${mpi}_perf mpi_perf.cpp PkgConfig::${mpi})
      target_compile_definitions(${mpi}_perf PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
    endif()
  endforeach()
endif()

find_library(ACCEL_PEER_GLOO gloo)
if(ACCEL_PEER_GLOO)
  accel_add_peer(gloo_perf gloo_perf.cpp ${ACCEL_PEER_GLOO})
endif()
