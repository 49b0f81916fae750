# Builds programs against the link-time double of CUDA, NCCL and cuBLAS. Without a toolkit, whose headers the double
# needs, it defines nothing: test for `TARGET accel_nccl_double`.
#
#   target_link_libraries(program PRIVATE accel_nccl_double)   in place of accel::nccl and CUDA::cublas
#   accel_host_kernels(program kernels.cu ...)                 adds .cu files, compiled as host code
include_guard(GLOBAL)
if(NOT TARGET accel_nccl)
  return()
endif()

function(accel_host_kernels target)
  foreach(source IN LISTS ARGN)
    get_filename_component(path "${source}" ABSOLUTE)
    get_filename_component(name "${source}" NAME_WE)
    set(wrapper "${CMAKE_CURRENT_BINARY_DIR}/${target}_${name}.cpp")
    file(CONFIGURE OUTPUT "${wrapper}" CONTENT "#include \"kernel_prelude.hpp\"\n\n#include \"@path@\"\n" @ONLY)
    set_source_files_properties("${wrapper}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON
                                COMPILE_OPTIONS "-Wno-unknown-pragmas;-fno-strict-aliasing")
    target_sources(${target} PRIVATE "${wrapper}")
  endforeach()
endfunction()

set(parts machine device stream memory kernel wire nccl cublas)
list(TRANSFORM parts REPLACE ".+" "${CMAKE_CURRENT_LIST_DIR}/\\0.cpp")
add_library(cuda_double STATIC ${parts})
set_target_properties(cuda_double PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_features(cuda_double PUBLIC cxx_std_20)
target_compile_options(cuda_double PRIVATE -O2 -ftree-vectorize -fno-sanitize=all)  # It tells the sanitizers itself.
target_include_directories(cuda_double PUBLIC "${CMAKE_CURRENT_LIST_DIR}")
target_include_directories(cuda_double SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} "${NCCL_INCLUDE_DIR}")
target_link_libraries(cuda_double PUBLIC -pthread)

add_library(accel_nccl_double STATIC)
accel_host_kernels(accel_nccl_double "${PROJECT_SOURCE_DIR}/cmake/nccl_kernels.cu")
target_compile_definitions(accel_nccl_double PUBLIC ACCEL_WITH_NCCL)
target_link_libraries(accel_nccl_double PUBLIC accel::accel cuda_double)
