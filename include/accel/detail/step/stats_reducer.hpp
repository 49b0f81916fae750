/// @file
/// The one small reduction of a step (loss, count, requests, waits and marks) and the way of its result to the host.
/// Results come back through a ring of pinned records, and step k begins only when step k-2's has arrived: so the host
/// never waits for new work, and never runs far ahead of the device.
#pragma once

#include <accel/detail/comm/executor.hpp>
#include <accel/detail/kernels/step_record.hpp>
#include <accel/detail/step/ready_tracker.hpp>
#include <accel/device/buffer.hpp>
#include <accel/train/status.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace accel::detail {

template <Backend B>
class StepStatsReducer {
  using Device = typename B::Device;

 public:
  static constexpr std::size_t lag = 2;
  static constexpr std::size_t depth = lag + 1;

  StepStatsReducer(ProcessGroup<B>& group, const BucketPlan& plan, const Caller& caller)
      : group_(group),
        plan_(plan),
        caller_(caller),
        waits_at_(Field::requests + static_cast<std::size_t>(group.size())),
        marks_at_(waits_at_ + static_cast<std::size_t>(group.size())),
        size_(marks_at_ + plan.gradients.size()),
        device_(group.device(), 2 * size_ + 1),
        host_(group.device(), (depth + kept) * size_),
        guard_(group) {
    for (std::size_t i = 0; i < depth; ++i) arrived_.push_back(group.device().make_event());
  }

  /// The record of the step that is ending, in device memory.
  [[nodiscard]] double* record() noexcept { return device_.data(); }
  [[nodiscard]] const double* marks() const noexcept { return device_.data() + marks_at_; }

  /// This rank's part of the record, in device memory. Passes add to its loss and count, on the compute stream.
  [[nodiscard]] double* contribution() noexcept { return device_.data() + size_; }
  [[nodiscard]] std::uint64_t steps() const noexcept { return steps_; }

  /// Begins a step's end by giving the device this rank's requests and marks. The compute stream waits from the last
  /// bucket to the decision, so the copies to and from the host are kept out of that stretch.
  void contribute(unsigned requests, const ReadyTracker& ready) {
    double* const mine = host_.data() + (kept + steps_ % depth) * size_;
    mine[Field::requests + static_cast<std::size_t>(group_.rank())] = requests;
    for (std::size_t t = 0; t < plan_.gradients.size(); ++t) {
      mine[marks_at_ + t] = plan_.gradients[t].frozen ? -1 : ready.marked_in_step(t) ? 1 : 0;
    }
    group_.stream().copy(contribution() + Field::requests, mine + Field::requests,
                         (size_ - Field::requests) * sizeof(double));
  }

  /// Sums the ranks' contributions. `decide(record)` may then add to the record, on the device.
  template <class Decide>
  void reduce(const SegmentSquares& squares, const Decide& decide) {
    auto& stream = group_.executor().streams().communication();
    const Call call{.operation = Operation::all_reduce,
                    .type = DataType::f64,
                    .count = size_ - Field::loss,
                    .purpose = "the end of a step",
                    .caller = caller_};
    const StepToken token{steps_, group_.executor().streams().failure_flag()};
    stream.for_each(1,
                    WriteToken{token, contribution(), waited(), waits_at_ + static_cast<std::size_t>(group_.rank())});
    group_.executor().enqueue({call, contribution() + Field::loss, record() + Field::loss}, stream);
    stream.for_each(
        1, CloseRecord<Decide>{squares, record(), contribution(), token, static_cast<double>(group_.size()), decide});
    group_.executor().streams().begin_wait();
    group_.executor().streams().order(stream, group_.stream());
    group_.executor().streams().end_wait(waited());
    stream.copy(host_.data() + steps_ % kept * size_, record(), size_ * sizeof(double));
    stream.record(arrived_[steps_ % depth]);
    ++steps_;
  }

  /// Waits for the record of one of the newest `depth` steps. If it has arrived, a failure of the job is left to the
  /// next collective, so that the program comes to the end of every step that was applied.
  [[nodiscard]] const double* read(std::uint64_t step) {
    try {
      group_.wait(arrived_[step % depth]);
    } catch (const JobError&) {
      if (!arrived_[step % depth].done()) throw;
    }
    if (const double* values = if_valid(step)) return values;
    Job& job = group_.executor().job();
    job.lose_connection("the gradients of some rank did not arrive, so the step was not applied.", 3);
    job.failure()->raise();
  }

  /// The record of a step that has arrived, or null if it is no longer kept or not all ranks reduced that step.
  [[nodiscard]] const double* if_valid(std::uint64_t step) const noexcept {
    const double* const values = host_.data() + step % kept * size_;
    return step + kept >= steps_ && values[Field::valid_steps] == static_cast<double>(step + 1) ? values : nullptr;
  }

  /// The largest of the ranks' delays in a record.
  [[nodiscard]] unsigned delay(const double* values) const {
    return static_cast<unsigned>(*std::max_element(values + Field::requests, values + waits_at_)) >> delay_shift;
  }

  /// By rank, the seconds that each had waited for communication by the step of a record.
  [[nodiscard]] std::span<const double> waits(const double* values) const noexcept {
    return {values + waits_at_, values + marks_at_};
  }

  [[nodiscard]] bool has_marks(const double* values) const {
    return *std::max_element(values + marks_at_, values + size_) > 0;
  }

  /// Leaves the norm to the caller. Allocates nothing if `report.unmarked` has room for every parameter.
  void decode(const double* values, GradientReport& report) const {
    report.finite = values[Field::first_non_finite] < 0;
    report.non_finite =
        report.finite ? std::string_view() : plan_.name_of(static_cast<std::size_t>(values[Field::first_non_finite]));
    report.unmarked.clear();
    for (std::size_t p = 0; p < plan_.parameters.size(); ++p) {
      const std::size_t tensor = plan_.gradient_of[p];
      if (tensor != BucketPlan::no_gradient && values[marks_at_ + tensor] == 0) report.unmarked.push_back(p);
    }
  }

 private:
  /// This rank's waiting until the end of the step before. It is a copy, as the compute stream may add to the running
  /// total while the communication stream reads.
  [[nodiscard]] double* waited() noexcept { return device_.data() + 2 * size_; }

  /// The host may be `lag` steps past the last valid one, and a listener is as far behind that.
  static constexpr std::size_t kept = 2 * lag;

  ProcessGroup<B>& group_;
  const BucketPlan& plan_;
  Caller caller_;
  std::size_t waits_at_;
  std::size_t marks_at_;
  std::size_t size_;
  Buffer<double, Device> device_;      // The record, this rank's contribution, and its waiting.
  PinnedBuffer<double, Device> host_;  // A ring of results, then a ring of this rank's contributions.
  std::vector<typename Device::Event> arrived_;
  std::uint64_t steps_ = 0;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
