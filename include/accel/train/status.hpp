/// @file
/// A step's outcome as the host sees it, and what the host does about it two steps later.
#pragma once

#include <accel/core/log.hpp>
#include <accel/train/step_state.hpp>
#include <accel/train/tally.hpp>

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

namespace accel {

/// The same on every rank. `norm` is that of the true mean gradient, before clipping.
struct StepStatus : GradientReport {
  std::uint64_t step = 0;     ///< From 0, counting skipped steps and those before a resume.
  std::uint64_t updates = 0;  ///< Applied before this step. The schedule is read here.
  Verdict verdict = Verdict::update;
  double loss = 0;   ///< The global mean of what the passes reported, or 0 if nothing was counted.
  double count = 0;  ///< The global number of tokens or samples.
  float scale = 1;   ///< The loss scale that this step used.
  std::vector<int> skip_requested_by;
  std::vector<int> stop_requested_by;
};

namespace detail {

template <Backend B>
class StatusLog {
 public:
  StatusLog(const World& world, Tally<B>& tally, const Reducer<B>& reducer, const LossScaler& scaler)
      : world_(world), tally_(tally), reducer_(reducer), scaler_(scaler) {
    for (StepStatus& status : ring_) {
      status.unmarked.reserve(reducer.layout().parameters.size());
      status.skip_requested_by.reserve(static_cast<std::size_t>(world.size));
      status.stop_requested_by.reserve(static_cast<std::size_t>(world.size));
    }
  }

  [[nodiscard]] bool stopping() const noexcept { return stopping_; }

  /// Steps finished, those before a resume included.
  [[nodiscard]] std::uint64_t steps() const noexcept { return resumed_at_ + tally_.steps(); }
  void resume_at(std::uint64_t steps) noexcept { resumed_at_ = steps - tally_.steps(); }

  /// Waits for the step that was finished `age` steps before the newest.
  const StepStatus& read(std::size_t age) {
    require(age < ring_.size() && age < tally_.steps(), who(world_), ": there is no status of age ", age, " after ",
            tally_.steps(), " steps. Those of the newest ", ring_.size(),
            " steps are kept, the newest being of age 0.");
    const std::uint64_t step = tally_.steps() - 1 - age;
    const double* record = tally_.read(step);
    StepStatus& status = ring_[step % ring_.size()];
    tally_.decode(record, status);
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
    if (tally_.steps() <= Tally<B>::lag) return;
    const StepStatus& status = read(Tally<B>::lag);
    if (world_.rank == 0) tell(status);
    stopping_ = stopping_ || !status.stop_requested_by.empty();
    if (tally_.read(status.step - resumed_at_)[Field::stuck] != 0 && !status.finite)
      throw_stuck(scaler_, status.non_finite);
  }

 private:
  void tell(const StepStatus& status) {
    if (status.verdict == Verdict::requested) {
      notice("step ", status.step, " was skipped at the request of ", numbered("rank", status.skip_requested_by), '.');
    }
    if (!stopping_ && !status.stop_requested_by.empty()) {
      notice("stopping after step ", status.step + Tally<B>::lag, " at the request of ",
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
           quote(reducer_.layout().parameters[status.unmarked[0]].name),
           ". That holds up the buckets behind it. If it is never used, set `frozen`.");
    }
  }

  World world_;
  Tally<B>& tally_;
  const Reducer<B>& reducer_;
  LossScaler scaler_;  // As it started.
  std::array<StepStatus, Tally<B>::depth> ring_;
  std::uint64_t resumed_at_ = 0;
  bool stopping_ = false;
  bool told_empty_ = false;
  bool told_unmarked_ = false;
};

}  // namespace detail
}  // namespace accel
