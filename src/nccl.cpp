// The part of accel::compiled for the Nccl backend. Its kernels are in nccl_kernels.cu.
#ifdef ACCEL_WITH_NCCL
#include <accel/detail/comm/nccl/nccl-inl.hpp>
#include <accel/detail/launch/join_nccl-inl.hpp>

#include "instantiate.hpp"

ACCEL_INSTANTIATE(accel::Nccl);
#endif
