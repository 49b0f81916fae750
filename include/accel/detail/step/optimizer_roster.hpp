/// @file
/// Which of accel's optimizers has updated each of a model's tensors. Pure host code, which allocates nothing in a
/// step.
#pragma once

#include <accel/detail/step/bucket_plan.hpp>
#include <accel/detail/step/state.hpp>

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace accel::detail {

class OptimizerRoster {
 public:
  explicit OptimizerRoster(const BucketPlan& plan) : plan_(plan), entries_(plan.gradients.size()) {}

  /// For an optimizer that has state, and only these of the tensors. From now on they are its own.
  void claim(const std::vector<bool>& tensors) noexcept {
    for (std::size_t t = 0; t < entries_.size(); ++t) entries_[t].claimed = entries_[t].claimed || tensors[t];
  }

  /// Throws unless these can make a step together. A null one is a function of the program's, which takes the rest.
  template <class Optimizer>
  void require_fit(std::span<Optimizer* const> optimizers) const {
    const bool has_function = std::find(optimizers.begin(), optimizers.end(), nullptr) != optimizers.end();
    for (std::size_t t = 0; t < entries_.size(); ++t) {
      const Optimizer* found = nullptr;
      for (const Optimizer* one : optimizers) {
        if (one == nullptr || !one->tensors_[t]) continue;
        if (found != nullptr) refuse_shared(t);
        found = one;
      }
      require(found != nullptr || (has_function && !entries_[t].claimed) || plan_.gradients[t].frozen,
              "no optimizer of this step updates '", plan_.name_of(t),
              "'. Add it to the `parameters` of one, give step() all of them, or freeze() it.");
      require(found == nullptr || entries_[t].optimizer == nullptr || entries_[t].optimizer == found, '\'',
              plan_.name_of(t), "' was given a second optimizer, whose schedule and state would not start afresh. ",
              new_phase_advice);
    }
  }

  [[noreturn]] void refuse_shared(std::size_t tensor) const {
    throw UsageError(cat("two optimizers would update ", quote(plan_.name_of(tensor)),
                         ". List it in the `parameters` of only one, along with any that are tied to it. ",
                         "Without that option an optimizer has all."));
  }

  /// Call it when `optimizer` makes an update.
  template <class Optimizer>
  void enrol(const Optimizer& optimizer) noexcept {
    for (std::size_t t = 0; t < entries_.size(); ++t) {
      if (optimizer.tensors_[t]) entries_[t] = {&optimizer, optimizer.has_state(), entries_[t].claimed};
    }
  }

  /// Call it when `has_state()` may have changed.
  template <class Optimizer>
  void refresh(const Optimizer& optimizer) noexcept {
    for (Entry& entry : entries_) {
      if (entry.optimizer == &optimizer) entry.has_state = optimizer.has_state();
    }
  }

  /// The name of a tensor whose optimizer has state and is not among these, or null.
  template <class Optimizer>
  [[nodiscard]] const std::string* left_out_of(const std::vector<Optimizer*>& optimizers) const noexcept {
    for (std::size_t t = 0; t < entries_.size(); ++t) {
      const bool is_listed = std::find(optimizers.begin(), optimizers.end(), entries_[t].optimizer) != optimizers.end();
      if (entries_[t].has_state && !is_listed) return &plan_.name_of(t);
    }
    return nullptr;
  }

  /// The name of a claimed tensor that none of these has, or null.
  template <class Optimizer>
  [[nodiscard]] const std::string* claimed_outside(const std::vector<Optimizer*>& optimizers) const noexcept {
    for (std::size_t t = 0; t < entries_.size(); ++t) {
      const auto has_it = [t](const Optimizer* one) { return one->tensors_[t]; };
      if (entries_[t].claimed && std::none_of(optimizers.begin(), optimizers.end(), has_it)) return &plan_.name_of(t);
    }
    return nullptr;
  }

 private:
  struct Entry {
    const void* optimizer = nullptr;  ///< It is only compared, as the optimizer may be gone.
    bool has_state = false;
    bool claimed = false;
  };

  const BucketPlan& plan_;
  std::vector<Entry> entries_;  // By gradient.
};

}  // namespace accel::detail
