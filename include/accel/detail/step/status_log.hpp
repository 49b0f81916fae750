/// @file
/// Turns the steps' records into StepStatus values on the host, and acts on each two steps later.
#pragma once

#include <accel/detail/base/log.hpp>
#include <accel/detail/kernels/step.hpp>
#include <accel/detail/step/stats_reducer.hpp>
#include <accel/train/status.hpp>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace accel::detail {

template <Backend B>
class StatusLog {
 public:
  StatusLog(const World& world, StepStatsReducer<B>& stats, const GradientReducer<B>& reducer, const LossScaler& scaler)
      : world_(world), stats_(stats), reducer_(reducer), scaler_(scaler) {
    for (StepStatus& status : ring_) {
      status.unmarked.reserve(reducer.plan().parameters.size());
      status.skip_requested_by.reserve(static_cast<std::size_t>(world.size));
      status.stop_requested_by.reserve(static_cast<std::size_t>(world.size));
    }
  }

  [[nodiscard]] bool stopping() const noexcept { return stopping_; }

  /// Steps finished, those before a resume included.
  [[nodiscard]] std::uint64_t steps() const noexcept { return resumed_at_ + stats_.steps(); }
  void resume_at(std::uint64_t steps) noexcept { resumed_at_ = steps - stats_.steps(); }

  /// Waits for the step that was finished `age` steps before the newest.
  const StepStatus& read(std::size_t age) {
    require(age < ring_.size() && age < stats_.steps(), who(world_), ": there is no status of age ", age, " after ",
            stats_.steps(), " steps. Those of the newest ", ring_.size(),
            " steps are kept, the newest being of age 0.");
    const std::uint64_t step = stats_.steps() - 1 - age;
    const double* record = stats_.read(step);
    StepStatus& status = ring_[step % ring_.size()];
    stats_.decode(record, status);
    status.step = resumed_at_ + step;
    status.updates = static_cast<std::uint64_t>(record[Field::updates]);
    status.verdict = static_cast<Verdict>(static_cast<int>(record[Field::verdict]));
    status.count = record[Field::count];
    status.scale = static_cast<float>(record[Field::scale]);
    const double per_item = status.count > 0 ? 1 / status.count : 0;
    status.loss = status.count > 0 ? record[Field::loss] / status.count : 0;
    status.norm = std::sqrt(record[Field::squared_norm]) * static_cast<double>(reducer_.gain()) * per_item;
    status.skip_requested_by.clear();
    status.stop_requested_by.clear();
    for (int rank = 0; rank < world_.size; ++rank) {
      const auto requests = static_cast<unsigned>(record[Field::requests + static_cast<std::size_t>(rank)]);
      if ((requests & skip_request) != 0) status.skip_requested_by.push_back(rank);
      if ((requests & stop_request) != 0) status.stop_requested_by.push_back(rank);
    }
    return status;
  }

  /// Acts on the step that has just become old enough, which all ranks do at the same point.
  void settle() {
    if (stats_.steps() <= StepStatsReducer<B>::lag) return;
    const StepStatus& status = read(StepStatsReducer<B>::lag);
    if (world_.rank == 0) tell(status);
    stopping_ = stopping_ || !status.stop_requested_by.empty();
    if (stats_.read(status.step - resumed_at_)[Field::stuck] != 0 && !status.finite)
      throw_stuck(scaler_, status.non_finite);
  }

 private:
  void tell(const StepStatus& status) {
    if (status.verdict == Verdict::requested) {
      notice("step ", status.step, " was skipped at the request of ", numbered("rank", status.skip_requested_by), '.');
    }
    if (!stopping_ && !status.stop_requested_by.empty()) {
      notice("stopping after step ", status.step + StepStatsReducer<B>::lag, " at the request of ",
             numbered("rank", status.stop_requested_by), '.');
    }
    if (status.verdict == Verdict::empty && !std::exchange(told_empty_, true)) {
      warn("step ", status.step, " was skipped, because no rank counted any token or sample.");
    }
    if (status.verdict == Verdict::overflow && status.scale == 1 && scaler_.scale() == 1) {
      warn("step ", status.step, " was skipped, because the gradient of ", quote(status.non_finite), " is not finite.");
    }
    if (status.verdict == Verdict::update && !status.unmarked.empty() && !std::exchange(told_unmarked_, true)) {
      warn("in step ", status.step, " no rank marked ", counted(status.unmarked.size(), "gradient"), " ready, such as ",
           quote(reducer_.plan().parameters[status.unmarked[0]].name),
           ". That holds up the buckets behind it. If it is never used, set `frozen`.");
    }
  }

  World world_;
  StepStatsReducer<B>& stats_;
  const GradientReducer<B>& reducer_;
  LossScaler scaler_;  // As it started.
  std::array<StepStatus, StepStatsReducer<B>::depth> ring_;
  std::uint64_t resumed_at_ = 0;
  bool stopping_ = false;
  bool told_empty_ = false;
  bool told_unmarked_ = false;
};

}  // namespace accel::detail
