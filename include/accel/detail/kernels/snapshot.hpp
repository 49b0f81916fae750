/// @file
/// Copies device memory aside at the end of a step, unless the step may have run on the results of an aborted
/// collective. The copy is then that of the last good step, however far ahead the host has run.
#pragma once

#include <accel/detail/kernels/step.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace accel::detail {

struct SnapshotState {
  std::uint64_t steps = 0;  ///< Of the run, when the copy was made. 0 if there is none.
  bool closed = false;      ///< No more copies are made.
};

/// Decides once for all tiles.
struct BeginSnapshot {
  SnapshotState* snapshot;
  std::uint64_t steps;
  const StepState* const* models;
  std::size_t model_count;
  const int* failed;  ///< Null if no collective has followed the models' steps, which have been checked.

  ACCEL_HOST_DEVICE void operator()(std::size_t /*only*/) const {
    if (failed != nullptr && is_set(failed)) snapshot->closed = true;
    for (std::size_t m = 0; m < model_count; ++m) {
      if (models[m]->halted) snapshot->closed = true;
    }
    if (!snapshot->closed) snapshot->steps = steps;
  }
};

/// For large runs of whole words.
struct SnapshotWords {
  const SnapshotState* snapshot;
  const CopyTile* tiles;

  ACCEL_HOST_DEVICE CopyTile operator()(std::size_t t) const {
    return {snapshot->closed ? 0 : tiles[t].size, tiles[t].from, tiles[t].to};
  }
};

/// For short runs of any alignment.
struct SnapshotBytes {
  struct Run {
    const void* from;
    void* to;
    std::size_t bytes;
  };

  static constexpr std::size_t usual_bytes = 16;

  const SnapshotState* snapshot;
  const Run* runs;

  ACCEL_HOST_DEVICE void operator()(std::size_t r) const {
    if (snapshot->closed) return;
    const Run& run = runs[r];
    run.bytes == usual_bytes ? ::memcpy(run.to, run.from, usual_bytes) : ::memcpy(run.to, run.from, run.bytes);
  }
};

}  // namespace accel::detail
