/// @file
/// ACCEL_TRACE. Stamps are taken by a kernel, in stream order, so they tell when the device did the work and not when
/// the host asked for it. Each step's go to rank 0 right after its last collective, when the ranks are synchronized
/// anyway, and are read two steps later: tracing adds no wait for new work. When it is off, a call here is one branch.
#pragma once

#include <accel/detail/base/environment.hpp>
#include <accel/detail/comm/executor.hpp>
#include <accel/detail/device/timestamp.hpp>
#include <accel/detail/step/bucket_plan.hpp>
#include <accel/detail/trace/timeline.hpp>
#include <accel/device/buffer.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace accel::detail {

/// Its owner makes the streams idle before destroying it.
template <Backend B>
class Trace {
  using Device = typename B::Device;
  using Stream = typename Device::Stream;

 public:
  /// A collective call. Rank 0's variable decides, since not every launcher passes variables on to other hosts.
  Trace(ProcessGroup<B>& group, const BucketPlan& plan, const Caller& caller)
      : group_(group),
        caller_(caller),
        table_{plan.buckets.size(), plan.units.size()},
        timeline_(open_timeline(plan)),
        on_(group.any(timeline_ != nullptr, caller)),
        mine_(group.device(), on_ ? depth * table_.size() : 0),
        all_(group.device(), on_ ? static_cast<std::size_t>(group.size()) * table_.size() : 0),
        host_(group.device(), timeline_ ? depth * all_.size() : 0) {
    if (!on_) return;
    for (std::size_t i = 0; i < depth; ++i) arrived_.push_back(group.device().make_event());
    offset_ = clock_offset();
  }

  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  ~Trace() {
    try {
      for (std::size_t s = 0; s < ranges_.size(); ++s) end_range(static_cast<Span>(s));
      if (!timeline_ || steps_ == 0) return;
      // An aborted collective completes too, and leaves no valid result.
      while (read_ < steps_ && group_.executor().job().failure() == nullptr) read_next();
      notice(timeline_->summary());
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  }

  void begin(Span span, std::size_t index = 0) {
    if (!on_) return;
    if constexpr (has_ranges) {
      const char* const name = span_names[static_cast<std::size_t>(span)];
      range(span) = Stream::begin_range(cat("accel ", name, span >= Span::bucket ? cat(' ', index) : "").c_str());
    }
    stamp(span, index, 0);
  }

  void end(Span span, std::size_t index = 0) {
    if (!on_) return;
    stamp(span, index, 1);
    end_range(span);
  }

  /// Passes beyond TimestampTable::passes are counted as part of the last one.
  void begin_pass() {
    if (!on_) return;
    end_backward();
    if (passes_ == TimestampTable::passes) return;
    end_pass();
    begin(Span::pass, passes_++);
  }

  /// All that accel sees of a backward pass is its gradients being marked.
  void marked() {
    if (on_ && !std::exchange(in_backward_, true)) begin(Span::backward, passes_ - 1);
  }

  void begin_wait() {
    if (!on_) return;
    end_backward();
    end_pass();
    passes_ = 0;
    begin(Span::wait);
  }

  /// A collective call, which also begins the update.
  void end_wait() {
    if (!on_) return;
    end(Span::wait);
    if (timeline_ && steps_ >= depth) read_next();
    Stream& stream = group_.executor().streams().communication();
    group_.executor().streams().order(group_.stream(), stream);
    const Call call{.operation = Operation::all_gather,
                    .type = DataType::i64,
                    .count = table_.size(),
                    .purpose = "ACCEL_TRACE",
                    .caller = caller_};
    group_.executor().enqueue({call, record(), all_.data()}, stream);
    stream.zero(record(), table_.size() * sizeof(std::int64_t));
    if (timeline_) stream.copy(on_host(steps_), all_.data(), all_.size() * sizeof(std::int64_t));
    stream.record(arrived_[steps_++ % depth]);
    begin(Span::update);
  }

 private:
  static constexpr std::size_t depth = 2;
  static constexpr bool has_ranges = requires { Stream::end_range(0); };

  [[nodiscard]] std::unique_ptr<Timeline> open_timeline(const BucketPlan& plan) const {
    const auto path = Environment::current().text("ACCEL_TRACE");
    if (!path || !group_.is_main() || plan.gradients.empty()) return nullptr;
    Timeline::Setting setting{*path, {}, {}};
    for (int rank = 0; rank < group_.size(); ++rank)
      setting.hosts.push_back(group_.executor().context().host(rank).name);
    for (const BucketPlan::Bucket& bucket : plan.buckets) {
      setting.buckets.push_back(
          {bucket.flat_size * size_of(plan.wire_type), plan.name_of(plan.segments[bucket.last - 1].tensor)});
    }
    for (const BucketPlan::UnitInfo& unit : plan.units) setting.units.push_back(unit.name);
    if constexpr (Device::host_memory) setting.overlaps = !group_.executor().streams().communication().is_inline();
    return std::make_unique<Timeline>(std::move(setting));
  }

  /// What turns the device's clock into the host's wall clock. A stamp is seen only after it is taken, so the smallest
  /// difference is the best.
  [[nodiscard]] std::int64_t clock_offset() {
    std::int64_t least = INT64_MAX;
    for (int attempt = 0; attempt < 8; ++attempt) {
      std::int64_t stamp = nanoseconds(CLOCK_MONOTONIC);
      if constexpr (!Device::host_memory) {
        group_.stream().for_each(1, WriteTimestamp{all_.data(), 0});
        group_.executor().streams().transfer(&stamp, all_.data(), sizeof stamp, true);
      }
      least = std::min(least, nanoseconds(CLOCK_REALTIME) - stamp);
    }
    return least;
  }

  [[nodiscard]] std::int64_t* record() noexcept { return mine_.data() + steps_ % depth * table_.size(); }
  [[nodiscard]] std::int64_t* on_host(std::size_t step) noexcept { return host_.data() + step % depth * all_.size(); }
  [[nodiscard]] std::optional<std::uint64_t>& range(Span span) { return ranges_[static_cast<std::size_t>(span)]; }

  void stamp(Span span, std::size_t index, std::size_t edge) {
    Stream& stream = is_communication(span) ? group_.executor().streams().communication() : group_.stream();
    stream.for_each(1, WriteTimestamp{record() + table_.at(span, index) + edge, offset_});
  }

  void end_range([[maybe_unused]] Span span) {
    if constexpr (has_ranges) {
      if (const auto id = std::exchange(range(span), std::nullopt)) Stream::end_range(*id);
    }
  }

  void end_backward() {
    if (std::exchange(in_backward_, false)) end(Span::backward, passes_ - 1);
  }

  void end_pass() {
    if (passes_ > 0) end(Span::pass, passes_ - 1);
  }

  void read_next() {
    group_.wait(arrived_[read_ % depth]);
    timeline_->add(on_host(read_++));
  }

  ProcessGroup<B>& group_;
  Caller caller_;
  TimestampTable table_;
  std::unique_ptr<Timeline> timeline_;  // On rank 0.
  bool on_;
  Buffer<std::int64_t, Device> mine_;  // A ring, as the next record fills while the last one is on its way.
  Buffer<std::int64_t, Device> all_;
  PinnedBuffer<std::int64_t, Device> host_;
  std::vector<typename Device::Event> arrived_;
  std::array<std::optional<std::uint64_t>, span_names.size()> ranges_;  // The open NVTX ranges.
  std::int64_t offset_ = 0;
  std::size_t steps_ = 0;
  std::size_t read_ = 0;
  std::size_t passes_ = 0;
  bool in_backward_ = false;
};

}  // namespace accel::detail
