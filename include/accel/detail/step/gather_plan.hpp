/// @file
/// Which rank has which weights of a sharded model, grouped by the collective that gives them to the others. Trained
/// weights follow their gradients' buckets. Pure host code, run once.
#pragma once

#include <accel/detail/step/bucket_plan.hpp>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

namespace accel::detail {

/// `count` elements of a parameter, from `offset` on.
struct Run {
  std::size_t parameter;
  std::size_t offset;
  std::size_t count;
  std::size_t owner = 0;
  std::size_t in_shard = 0;  ///< On the owner: its place among that rank's elements of the parameter.
};

struct Gather {
  std::size_t unit;
  std::vector<Run> runs = {};            ///< None is longer than a segment.
  std::optional<std::size_t> root = {};  ///< The owner of all, with whole tensors.
};

struct GatherPlan {
  std::vector<Gather> all;            ///< One for each bucket, and then those of frozen weights.
  std::vector<std::vector<Run>> own;  ///< By parameter, with neighbours joined.

  GatherPlan(const BucketPlan& plan, std::size_t me, std::size_t ranks) : own(plan.parameters.size()) {
    if (!plan.sharded) return;
    for (const BucketPlan::Bucket& bucket : plan.buckets) {
      Gather& gather = all.emplace_back(Gather{bucket.unit, {}, bucket.root});
      for (std::size_t s = bucket.first; s < bucket.last; ++s) {
        const Segment& segment = plan.segments[s];
        gather.runs.push_back({plan.gradients[segment.tensor].parameter, segment.offset, plan.full_size(segment),
                               bucket.owner_of(segment)});
      }
    }
    add_frozen(plan, ranks);
    for (Gather& gather : all) {
      for (Run& run : gather.runs) {
        if (run.owner == me) keep(run);
      }
    }
  }

  [[nodiscard]] std::size_t own_size(std::size_t p) const {
    return own[p].empty() ? 0 : own[p].back().in_shard + own[p].back().count;
  }

 private:
  void add_frozen(const BucketPlan& plan, std::size_t ranks) {
    std::size_t bytes = 0;
    for (std::size_t p = 0; p < plan.parameters.size(); ++p) {
      const Parameter& one = plan.parameters[p];
      if (!one.frozen || plan.tied_to[p] != p || !plan.in_slot(p)) continue;
      for (std::size_t offset = 0, size = element_count(one); offset < size; offset += segment_size) {
        const Run run{p, offset, std::min(segment_size, size - offset)};
        const std::size_t more = run.count * size_of(one.working_type.value_or(DataType::f32));
        if (bytes == 0 || bytes + more > plan.bucket_bytes || all.back().unit != plan.unit_of[p]) {
          all.push_back({plan.unit_of[p]});
          bytes = 0;
        }
        all.back().runs.push_back(run);
        bytes += more;
      }
    }
    // The ranks that get a run more than the others take turns.
    for (std::size_t g = plan.buckets.size(), turn = 0; g < all.size(); turn += all[g++].runs.size()) {
      std::vector<Run>& runs = all[g].runs;
      for (std::size_t i = 0, r = 0; i < runs.size(); ++r) {
        const std::size_t end = i + runs.size() / ranks + (r < runs.size() % ranks ? 1 : 0);
        for (; i < end; ++i) runs[i].owner = (turn + r) % ranks;
      }
    }
  }

  /// Only a tensor's last run is short, so those of a shard need no padding.
  void keep(Run& run) {
    run.in_shard = own_size(run.parameter);
    std::vector<Run>& runs = own[run.parameter];
    const bool follows = !runs.empty() && runs.back().offset + runs.back().count == run.offset;
    follows ? (void)(runs.back().count += run.count) : runs.push_back(run);
  }
};

}  // namespace accel::detail
