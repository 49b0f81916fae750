# Defines accel::nccl where there are a CUDA toolkit and NCCL. Linking it adds the Nccl backend to <accel/ddp.hpp>, and
# brings accel's kernels, compiled by nvcc, so the program's own files need only the host's compiler.
#
#   ACCEL_NCCL                AUTO, ON (their absence is an error) or OFF
#   NCCL_ROOT                 where to look first; a Python that has NCCL's wheel, as PyTorch's does, is asked last
#   CMAKE_CUDA_ARCHITECTURES  by default 75, 80 and 90, and with CUDA 12 also 70

accel_optional_part(NCCL accel::nccl)

if(NOT CMAKE_CUDA_COMPILER AND DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER "$ENV{CUDACXX}" CACHE FILEPATH "CUDA compiler")
endif()
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
             PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  accel_do_without(NCCL "the Nccl backend" "nvcc was not found. Put it on PATH, or set CUDA_HOME.")
endif()
execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --version OUTPUT_VARIABLE accel_nvcc_version ERROR_QUIET)
string(REGEX MATCH "release ([0-9]+)" accel_nvcc_version "${accel_nvcc_version}")
set(accel_cuda_major "${CMAKE_MATCH_1}")
if(NOT accel_cuda_major GREATER_EQUAL 12)
  accel_do_without(NCCL "the Nccl backend" "${CMAKE_CUDA_COMPILER} is older than CUDA 12, which brought C++20.")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/CudaLibrary.cmake")
accel_find_cuda_library(NCCL HEADER nccl.h NAMES nccl libnccl.so.2 WHEELS nccl
                        ROOTS ${NCCL_ROOT} ${accel_torch_nccl} HINTS $ENV{NCCL_ROOT} $ENV{NCCL_HOME})
if(NOT NCCL_LIBRARY)
  accel_do_without(NCCL "the Nccl backend"
                   "NCCL was not found. Install libnccl-dev or nvidia-nccl-cu${accel_cuda_major}, or set NCCL_ROOT.")
endif()
message(STATUS "accel: using ${NCCL_LIBRARY}")

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(accel_architectures 75-real 80-real 90)  # 90 also keeps its PTX, for newer GPUs.
  if(accel_cuda_major EQUAL 12)
    list(PREPEND accel_architectures 70-real)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${accel_architectures}" CACHE STRING "CUDA architectures")
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
endif()

add_library(accel_nccl STATIC EXCLUDE_FROM_ALL "${accel_sources}/nccl_kernels.cu")
add_library(accel::nccl ALIAS accel_nccl)
set_target_properties(accel_nccl PROPERTIES POSITION_INDEPENDENT_CODE ON CUDA_STANDARD 20
                                            CUDA_RUNTIME_LIBRARY Static)
target_compile_definitions(accel_nccl PUBLIC ACCEL_WITH_NCCL)
target_include_directories(accel_nccl SYSTEM PUBLIC "$<BUILD_INTERFACE:${NCCL_INCLUDE_DIR}>")
target_link_libraries(accel_nccl PUBLIC accel::accel CUDA::cudart_static "${NCCL_LIBRARY}")

accel_add_compiled_backend(nccl ${CUDAToolkit_INCLUDE_DIRS} "${NCCL_INCLUDE_DIR}")
accel_offer_compiled_backend(accel_nccl nccl)
