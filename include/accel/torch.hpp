/// @file
/// All of accel, and DistributedDataParallel for libtorch. Needs the accel::torch target. See docs/libtorch.md.
#pragma once

#include <accel/ddp.hpp>
#include <accel/torch/collectives.hpp>
#include <accel/torch/loader.hpp>
#include <accel/torch/parallel.hpp>
#include <accel/torch/sync_batch_norm.hpp>
