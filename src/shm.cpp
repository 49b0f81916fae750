// The part of accel::compiled for the Shm backend.
#include <accel/detail/comm/shm/shm-inl.hpp>

#include "instantiate.hpp"

ACCEL_INSTANTIATE(accel::Shm);
