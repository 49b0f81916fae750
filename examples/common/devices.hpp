/// @file
/// `make_operations` for every device that this build has.
#pragma once

#include "cpu/operations.hpp"

#ifdef ACCEL_WITH_NCCL
#include "cuda/operations.hpp"
#endif
