# Builds programs against the link-time double of CUDA, NCCL and cuBLAS. Without a toolkit, whose headers the double
# needs, it defines nothing: test for `TARGET accel_nccl_double`.
#
#   accel_add_double_program(name sources...)   like accel_add_program, with the double as its GPUs
#   accel_use_double(target kernels.cu...)      the same for a target that exists, such as one of accel_add_test
#
# Either compiles .cu files as host code. cuda_double.hpp lists the variables that set the machine up.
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

set(parts machine device stream graph memory kernel wire point_to_point nccl)
list(TRANSFORM parts REPLACE ".+" "${CMAKE_CURRENT_LIST_DIR}/\\0.cpp")
add_library(cuda_double STATIC ${parts})
set_target_properties(cuda_double PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_features(cuda_double PUBLIC cxx_std_20)
target_compile_options(cuda_double PRIVATE -O2 -ftree-vectorize -fno-sanitize=all)  # It tells the sanitizers itself.
target_include_directories(cuda_double PUBLIC "${CMAKE_CURRENT_LIST_DIR}")
target_include_directories(cuda_double SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} "${NCCL_INCLUDE_DIR}")
target_link_libraries(cuda_double PUBLIC -pthread)
if(TARGET cublas_headers)
  target_sources(cuda_double PRIVATE "${CMAKE_CURRENT_LIST_DIR}/cublas.cpp")
  target_link_libraries(cuda_double PUBLIC cublas_headers)
endif()
target_link_options(cuda_double INTERFACE LINKER:--wrap=opendir)

add_library(accel_nccl_double STATIC)
accel_host_kernels(accel_nccl_double "${PROJECT_SOURCE_DIR}/src/nccl_kernels.cu")
target_compile_definitions(accel_nccl_double PUBLIC ACCEL_WITH_NCCL)
target_compile_options(accel_nccl_double PRIVATE -O1)
target_link_libraries(accel_nccl_double PUBLIC accel_development cuda_double)

accel_offer_compiled_backend(accel_nccl_double nccl)

function(accel_use_double target)
  accel_host_kernels(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE accel_nccl_double)
endfunction()

function(accel_add_double_program name)
  set(host_sources ${ARGN})
  set(kernel_sources ${ARGN})
  list(FILTER host_sources EXCLUDE REGEX "\\.cu$")
  list(FILTER kernel_sources INCLUDE REGEX "\\.cu$")
  add_executable(${name} ${host_sources})
  accel_use_double(${name} ${kernel_sources})
endfunction()
