/// @file
/// How gradients are stored, and grouped for sending.
#pragma once

#include <accel/core/element.hpp>

#include <cstddef>
#include <optional>
#include <vector>

namespace accel {

struct BucketOptions {
  std::optional<std::size_t> bytes = {};  ///< Of a bucket on the wire. By default 25 MiB on GPUs and 1 MiB on CPUs.
  std::size_t first_bytes = std::size_t{1} << 20U;  ///< The first is small, to get the wire going early.
  DataType gradient_type = DataType::f32;           ///< Of accel's arena: f32, f16 or bf16.
  std::optional<DataType> wire_type = {};           ///< Send float gradients as f16 or bf16.
  /// Every parameter's position, in the order in which the backward pass finishes them. By default, last to first.
  std::vector<std::size_t> backward_order = {};
  /// Send buckets during the backward pass even on a rank that has other groups or messages. The program promises to
  /// use neither between its last pass's first `ready` and the step's end.
  bool always_overlap = false;
  /// In place of `bytes`: time the group's allreduce at start-up, and take the size that suits it and the model.
  bool automatic_bytes = false;
};

}  // namespace accel
