/// @file
/// How gradients are stored, and grouped for sending.
#pragma once

#include <accel/core/element.hpp>

#include <cstddef>
#include <optional>
#include <vector>

namespace accel {

/// How gradients are stored and sent. They are sent in buckets, which are groups of gradients that go in one collective
/// as soon as all of them are ready.
struct BucketOptions {
  /// The size of a bucket as it is sent. By default it is 25 MiB on GPUs and 1 MiB on CPUs.
  std::optional<std::size_t> bytes = {};
  /// The size of the first bucket, which is small so that sending starts early.
  std::size_t first_bytes = std::size_t{1} << 20U;
  DataType gradient_type = DataType::f32;  ///< The type of the gradients that accel allocates: f32, f16 or bf16.
  std::optional<DataType> wire_type = {};  ///< Send float gradients as f16 or bf16, which halves the traffic.
  /// Every parameter's position, in the order in which the backward pass finishes them. By default, last to first.
  std::vector<std::size_t> backward_order = {};
  /// Send buckets during the backward pass even on a rank that also uses other groups, or `send` and `receive`. You
  /// promise to use neither between the first `ready` of a step's last pass and the end of that step.
  bool always_overlap = false;
  /// Time the group's allreduce at start-up, and choose the bucket size from that, in place of `bytes`.
  bool automatic_bytes = false;
};

}  // namespace accel
