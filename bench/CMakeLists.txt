set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(bench_common STATIC common/host.cpp common/internals.cpp)
target_link_libraries(bench_common PUBLIC accel_development)
target_compile_options(bench_common PRIVATE -O0)

# Only a loop of virtual calls in it is timed, so it is not worth a slow compile.
add_library(bench_sweep STATIC sweep/options.cpp sweep/sweep.cpp sweep/timer.cpp sweep/variables.cpp)
target_link_libraries(bench_sweep PUBLIC bench_common)
target_include_directories(bench_sweep PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(bench_sweep PRIVATE -O1)
set_target_properties(bench_sweep PROPERTIES UNITY_BUILD ON)

# accel_add_benchmark(name sources...): a program whose objects, NAME_objects, the tests link again with other GPUs.
function(accel_add_benchmark name)
  add_library(${name}_objects OBJECT ${ARGN})
  target_link_libraries(${name}_objects PUBLIC bench_common
    $<TARGET_NAME_IF_EXISTS:accel::nccl> $<TARGET_NAME_IF_EXISTS:accel::gloo>)
  target_compile_options(${name}_objects PRIVATE -O2)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}_objects)
endfunction()

# accel_install_program(target links...): installs it if it has been built. It finds NCCL where the build did.
function(accel_install_program target)
  if(NOT ACCEL_INSTALL)
    return()
  endif()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  list(JOIN ARGN " " links)
  install(TARGETS ${target} DESTINATION bin COMPONENT programs OPTIONAL)
  install(CODE "if(EXISTS [[$<TARGET_FILE:${target}>]])
      foreach(name IN ITEMS ${links})
        file(INSTALL \"$<TARGET_FILE_DIR:${target}>/\${name}\" DESTINATION \"\${CMAKE_INSTALL_PREFIX}/bin\")
      endforeach()
    else()
      message(STATUS \"Not installing ${target}, which has not been built\")
    endif()" COMPONENT programs)
endfunction()

accel_add_benchmark(all_reduce_perf all_reduce_perf.cpp)
target_link_libraries(all_reduce_perf PRIVATE bench_sweep)
set(other_names all_gather reduce_scatter broadcast reduce alltoall sendrecv gather scatter)
list(TRANSFORM other_names APPEND _perf)
foreach(name IN LISTS other_names)
  file(CREATE_LINK all_reduce_perf ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()
accel_install_program(all_reduce_perf ${other_names})

accel_add_subdirectories()
