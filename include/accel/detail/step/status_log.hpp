/// @file
/// Turns the steps' records into StepStatus values on the host, and acts on each two steps later.
#pragma once

#include <accel/detail/base/log.hpp>
#include <accel/detail/kernels/step.hpp>
#include <accel/detail/step/engine.hpp>
#include <accel/train/status.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

/// What a status says without naming ranks or parameters. A checkpoint may hold these.
struct StatusNumbers {
  double step, updates, verdict, loss, count, scale, norm, finite;

  void give_to(StepStatus& status) const noexcept {
    status.step = static_cast<std::uint64_t>(step);
    status.updates = static_cast<std::uint64_t>(updates);
    status.verdict = static_cast<Verdict>(static_cast<int>(verdict));
    status.loss = loss;
    status.count = count;
    status.scale = static_cast<float>(scale);
    status.norm = norm;
    status.finite = finite != 0;
  }
};

template <Backend B>
class StatusLog {
 public:
  StatusLog(StepEngine<B>& engine, const LossScaler& scaler, bool skip_unused)
      : engine_(engine),
        stats_(engine.stats()),
        world_(engine.group().world()),
        scaler_(scaler),
        skip_unused_(skip_unused) {
    for (StepStatus& status : ring_) {
      status.unmarked.reserve(engine.plan().parameters.size());
      status.skip_requested_by.reserve(static_cast<std::size_t>(world_.size));
      status.stop_requested_by.reserve(static_cast<std::size_t>(world_.size));
    }
  }

  StatusLog(const StatusLog&) = delete;
  StatusLog& operator=(const StatusLog&) = delete;

  /// The last steps never grow old enough to be acted on, and a short run must hear of their skips too.
  ~StatusLog() {
    if (world_.rank != 0 || std::uncaught_exceptions() > 0) return;
    try {
      for (auto age = std::min<std::size_t>(stats_.steps(), StepStatsReducer<B>::lag); age-- > 0;) {
        const StepStatus& status = read(age);
        if (engine_.group().executor().job().failure() == nullptr) log_skip(status);
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch): the job has failed, and says so itself.
    }
  }

  [[nodiscard]] bool stopping() const noexcept { return stopping_; }

  /// Waits for the step that was finished `age` steps before the newest.
  const StepStatus& read(std::size_t age) {
    require(age < ring_.size() && age < stats_.steps(), engine_.group().who(), ": there is no status of age ", age,
            " after ", stats_.steps(), " steps. Those of the newest ", ring_.size(),
            " steps are kept, the newest being of age 0.");
    const std::uint64_t step = stats_.steps() - 1 - age;
    const double* record = stats_.read(step);
    StepStatus& status = ring_[step % ring_.size()];
    stats_.decode(record, status);
    numbers_of(step, record).give_to(status);
    status.skip_requested_by.clear();
    status.stop_requested_by.clear();
    for (int rank = 0; rank < world_.size; ++rank) {
      const auto requests = static_cast<unsigned>(record[Field::requests + static_cast<std::size_t>(rank)]);
      if ((requests & skip_request) != 0) status.skip_requested_by.push_back(rank);
      if ((requests & stop_request) != 0) status.stop_requested_by.push_back(rank);
    }
    return status;
  }

  [[nodiscard]] StatusNumbers numbers_of(std::uint64_t step, const double* record) const {
    const double count = record[Field::count];
    const double per_item = count > 0 ? 1 / count : 0;
    return {.step = static_cast<double>(engine_.steps() - stats_.steps() + step),
            .updates = record[Field::updates],
            .verdict = record[Field::verdict],
            .loss = count > 0 ? record[Field::loss] / count : 0,
            .count = count,
            .scale = record[Field::scale],
            .norm = std::sqrt(record[Field::squared_norm]) * static_cast<double>(engine_.reducer().gain()) * per_item,
            .finite = record[Field::first_non_finite] < 0 ? 1.0 : 0.0};
  }

  /// Acts on the step that has just become old enough, which all ranks do at the same point.
  void act_on_oldest() {
    if (stats_.steps() <= StepStatsReducer<B>::lag) return;
    const StepStatus& status = read(StepStatsReducer<B>::lag);
    const double* const record = stats_.read(stats_.steps() - 1 - StepStatsReducer<B>::lag);
    if (world_.rank == 0) log(status, record);
    stopping_ = stopping_ || !status.stop_requested_by.empty();
    if (record[Field::stuck] == 0 || status.finite) return;
    if (!is_past_fixed_point(status)) throw_stuck(scaler_, status.non_finite);
    throw NumericError(cat("step after step is being skipped, because ", describe_overflow(status)));
  }

 private:
  /// Fixed-point sums turn a finite value that they cannot hold into infinity, and any other into NaN.
  [[nodiscard]] bool is_past_fixed_point(const StepStatus& status) const {
    return engine_.plan().fixed_point() && is_infinite(status.norm);
  }

  static bool is_infinite(double value) { return opaque_bits<std::uint64_t>(value) << 1U == 0xFFE0000000000000U; }

  [[nodiscard]] std::string describe_overflow(const StepStatus& status) const {
    const std::string subject = "the gradient of " + quote(status.non_finite);
    if (is_past_fixed_point(status)) {
      return subject + " reached 2^19 (524,288) in one pass, which is reproducible mode's limit. " +
             "Divide the loss by a constant, or use smaller micro-batches.";
    }
    return subject + (is_infinite(status.norm) ? " is not finite, or is above 1e19." : " is not finite.");
  }

  void log_skip(const StepStatus& status) {
    if (status.verdict == Verdict::requested) {
      notice("step ", status.step, " was skipped at the request of ", name_ranks(status.skip_requested_by), '.');
    }
    if (status.verdict == Verdict::empty && !std::exchange(warned_of_empty_, true)) {
      warn("step ", status.step, " was skipped, because no rank counted any token or sample.");
    }
    // A smaller loss scale mends other overflows, which are therefore no news.
    const bool unscaled = status.scale == 1 && scaler_.scale() == 1;
    if (status.verdict == Verdict::overflow && (unscaled || is_past_fixed_point(status))) {
      warn("step ", status.step, " was skipped, because ", describe_overflow(status));
    }
  }

  [[nodiscard]] std::string name_ranks(const std::vector<int>& ranks) const {
    return engine_.group().executor().context().name_ranks(ranks);
  }

  void log(const StepStatus& status, const double* record) {
    log_skip(status);
    if (!stopping_ && !status.stop_requested_by.empty()) {
      notice("stopping after step ", status.step + StepStatsReducer<B>::lag, " at the request of ",
             name_ranks(status.stop_requested_by), '.');
    }
    if (status.verdict != Verdict::update || status.unmarked.empty() || (skip_unused_ && stats_.has_marks(record)))
      return;
    if (std::exchange(warned_of_unmarked_, true)) return;
    if (skip_unused_) {
      warn("in step ", status.step, " no rank marked any gradient ready, so with skip_unused nothing was updated. ",
           "Call ready() for each gradient that a pass writes.");
    } else {
      warn("in step ", status.step, " no rank marked ", counted(status.unmarked.size(), "gradient"), " ready, such as ",
           quote(engine_.plan().parameters[status.unmarked[0]].name),
           ". That holds up the buckets behind it. If it is never used, set `frozen`, and if only at times, "
           "skip_unused.");
    }
  }

  StepEngine<B>& engine_;
  StepStatsReducer<B>& stats_;
  World world_;
  LossScaler scaler_;  // The initial settings; the live one is on the device.
  bool skip_unused_;
  std::array<StepStatus, StepStatsReducer<B>::depth> ring_;
  bool stopping_ = false;
  bool warned_of_empty_ = false;
  bool warned_of_unmarked_ = false;
};

}  // namespace accel::detail
