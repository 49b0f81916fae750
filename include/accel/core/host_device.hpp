/// @file
/// Lets one function be compiled for both the host and a GPU.
#pragma once

/// Marks a function that kernels may call. It changes no host code.
#ifdef __CUDACC__
#define ACCEL_HOST_DEVICE __host__ __device__
#else
#define ACCEL_HOST_DEVICE
#endif
