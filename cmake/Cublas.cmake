# Defines cublas_headers and CUBLAS_LIBRARY where accel::nccl and cuBLAS are. Only the examples and tests need them.
#
#   CUBLAS_ROOT  where to look first

if(NOT TARGET accel::nccl)
  return()
endif()

# CMake's own search knows of the folder beside the toolkit in which NVIDIA's HPC SDK keeps it.
if(CUDA_cublas_LIBRARY)
  get_filename_component(accel_cublas_root "${CUDA_cublas_LIBRARY}/../.." ABSOLUTE)
endif()
accel_find_cuda_library(CUBLAS HEADER cublas_v2.h
                        NAMES cublas libcublas.so.${CUDAToolkit_VERSION_MAJOR} libcublas.so.12
                        ROOTS ${CUBLAS_ROOT} HINTS $ENV{CUBLAS_ROOT} ${accel_cublas_root}
                        WHEELS cu${CUDAToolkit_VERSION_MAJOR} cublas)
if(CUBLAS_LIBRARY)
  message(STATUS "accel: using ${CUBLAS_LIBRARY}")
  add_library(cublas_headers INTERFACE)
  # The toolkit's come first, because a wheel's folder also holds a part of the runtime's headers.
  target_include_directories(cublas_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS} "${CUBLAS_INCLUDE_DIR}")
endif()
