/// @file
/// Gives each step's status to the program's function, once and in order.
#pragma once

#include <accel/detail/step/state.hpp>
#include <accel/detail/step/status_log.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class StatusFeed {
 public:
  StatusFeed(StepEngine<B>& engine, StatusLog<B>& log) : engine_(engine), log_(log) {}
  StatusFeed(const StatusFeed&) = delete;
  StatusFeed& operator=(const StatusFeed&) = delete;

  /// What the function refers to may be gone by now, so it is not called.
  ~StatusFeed() {
    if (!listener_ || next_ == finished() || !engine_.group().is_main() || std::uncaught_exceptions() > 0) return;
    warn("the function of on_status() never heard of the last ", counted(finished() - next_, "step"),
         ". Call settle() after the last step.");
  }

  void listen(std::function<void(const StepStatus&)> listener) {
    require_outside("on_status()");
    if (!listener_) next_ = finished();
    listener_ = std::move(listener);
  }

  /// Delivers all but the newest `spared`.
  void deliver(std::size_t spared) {
    if (!listener_) return backlog_.clear();
    require_outside("a step, settle() or a save");
    while (!backlog_.empty() && static_cast<std::uint64_t>(backlog_.front().step) + spared < engine_.steps()) {
      StepStatus status;
      backlog_.front().give_to(status);
      backlog_.erase(backlog_.begin());
      tell(status);
    }
    // A step whose end threw has delivered nothing, and its oldest status is gone.
    next_ = std::max(next_, finished() - std::min<std::uint64_t>(finished(), StepStatsReducer<B>::depth));
    while (next_ + spared < finished()) {
      const StepStatus& status = log_.read(finished() - 1 - next_);
      ++next_;
      tell(status);
    }
  }

  /// The steps that the listener has yet to hear of: from the first, and before the second.
  using Unheard = std::array<std::uint64_t, 2>;
  [[nodiscard]] Unheard unheard() const noexcept { return {listener_ ? next_ : finished(), finished()}; }

  /// When the job has failed and the streams are idle: makes a checkpoint hold those, so that the run which resumes
  /// from it hears of them first.
  void pass_on(const Unheard& steps) {
    for (std::uint64_t step = steps[0]; step < steps[1]; ++step) {
      if (const double* record = engine_.stats().if_valid(step)) backlog_.push_back(log_.numbers_of(step, record));
    }
  }

  [[nodiscard]] StateTensor backlog() {
    const auto save = [this] {
      return std::string(reinterpret_cast<const char*>(backlog_.data()), backlog_.size() * sizeof(StatusNumbers));
    };
    const auto load = [this](const TensorHeader& /*saved*/, std::string_view bytes) {
      backlog_.resize(bytes.size() / sizeof(StatusNumbers));
      bytes.copy(reinterpret_cast<char*>(backlog_.data()), backlog_.size() * sizeof(StatusNumbers));
    };
    return {.header = {"accel/unheard_statuses", {}}, .save = save, .load = load, .optional = true};
  }

  void require_outside(const char* what) const {
    require(!inside_, engine_.group().who(), ": ", what, " came inside the function of on_status(). ",
            "Set a flag there, and act on it when the step has returned.");
  }

 private:
  struct Inside {
    explicit Inside(bool& place) noexcept : flag(place) { flag = true; }
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
    ~Inside() { flag = false; }
    bool& flag;
  };

  void tell(const StepStatus& status) {
    const Inside inside(inside_);
    listener_(status);
  }

  [[nodiscard]] std::uint64_t finished() const noexcept { return engine_.stats().steps(); }

  StepEngine<B>& engine_;
  StatusLog<B>& log_;
  std::function<void(const StepStatus&)> listener_;
  std::vector<StatusNumbers> backlog_;  // From before this start.
  std::uint64_t next_ = 0;              // Counted from this start of the program.
  bool inside_ = false;
};

}  // namespace accel::detail
