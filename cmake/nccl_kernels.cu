// Instantiates the launchers for accel's own kernels, so that a program which links accel::nccl needs no nvcc itself.
#include <accel/device/cuda/kernels.cuh>
