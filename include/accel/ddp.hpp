/// @file
/// All of accel. By itself it needs only the standard library and Linux, and gives the Shm backend.
/// Linking accel::nccl or accel::gloo defines a switch that adds that backend; no switch changes anything else.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/comm/shm/shm.hpp>
#include <accel/core/random.hpp>
#include <accel/core/version.hpp>
#include <accel/data/gather.hpp>
#include <accel/data/metric.hpp>
#include <accel/data/sampler.hpp>
#include <accel/data/torch_order.hpp>
#include <accel/data/uploader.hpp>
#include <accel/launch.hpp>
#include <accel/train/buckets.hpp>
#include <accel/train/checkpoints.hpp>
#include <accel/train/data_parallel.hpp>
#include <accel/train/loss_scaler.hpp>
#include <accel/train/optimizers.hpp>
#include <accel/train/weights.hpp>

#ifdef ACCEL_WITH_NCCL
#include <accel/comm/nccl/nccl.hpp>
#include <accel/join_nccl.hpp>
#endif
#ifdef ACCEL_WITH_GLOO
#include <accel/comm/gloo/gloo.hpp>
#endif
