/// @file
/// Which gradients have been marked ready, in this pass and in this step. Pure host code.
#pragma once

#include <accel/detail/step/bucket_plan.hpp>

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <vector>

namespace accel::detail {

class ReadyTracker {
 public:
  ReadyTracker(const BucketPlan& plan, std::string who)
      : plan_(plan),
        who_(std::move(who)),
        in_pass_(plan.parameters.size()),
        missing_(plan.gradients.size()),
        in_step_(plan.gradients.size()) {}

  void begin_pass() {
    complete_ = 0;
    std::fill(in_pass_.begin(), in_pass_.end(), false);
    for (std::size_t s = 0; s < missing_.size(); ++s) {
      missing_[s] = plan_.gradients[s].frozen ? 0 : plan_.gradients[s].aliases;
    }
    advance();
  }

  void end_step() { std::fill(in_step_.begin(), in_step_.end(), false); }

  [[nodiscard]] const Parameter& parameter(std::size_t p) const {
    require(p < in_pass_.size(), who_, ": there is no parameter ", p, ". They are numbered from 0 to ",
            in_pass_.size() - 1, '.');
    return plan_.parameters[p];
  }

  [[nodiscard]] AnyPointer gradient(std::size_t p, DataType wanted) const {
    require(!parameter(p).frozen, who_, ": '", parameter(p).name,
            "' is frozen, so it has no gradient. Leave it out of ", "the backward pass.");
    require(wanted == plan_.gradient_type, who_, ": the gradient of '", parameter(p).name, "' is ",
            accel::name_of(plan_.gradient_type), ", not ", accel::name_of(wanted), ". Name its type: grad<T>(p).");
    return plan_.gradients[plan_.gradient_of[p]].gradient;
  }

  /// `address`, if given, is where the user believes the gradient to be.
  void mark(std::size_t p, std::optional<const void*> address) {
    const std::string& name = parameter(p).name;
    require(!in_pass_[p], who_, ": '", name, "' was marked ready twice in one pass, and may have been sent already. ",
            "Mark a gradient once, after its last write.");
    const std::size_t tensor = plan_.gradient_of[p];
    require(tensor == BucketPlan::no_gradient || !address || *address == plan_.gradients[tensor].gradient.address, who_,
            ": the gradient of '", name,
            "' is no longer where accel reduces it. Something has replaced it, as libtorch's ",
            "zero_grad() does. Leave gradients in place: accel clears them.");
    in_pass_[p] = true;
    if (tensor == BucketPlan::no_gradient || plan_.gradients[tensor].frozen) return;
    in_step_[tensor] = true;
    --missing_[tensor];
    advance();
  }

  /// How many gradients, counted from the first in backward order, are frozen or done with in this pass.
  [[nodiscard]] std::size_t complete() const noexcept { return complete_; }
  [[nodiscard]] bool is_complete(std::size_t tensor) const { return missing_[tensor] == 0; }
  [[nodiscard]] bool marked_in_step(std::size_t tensor) const { return in_step_[tensor]; }

 private:
  void advance() noexcept {
    while (complete_ < missing_.size() && (missing_[complete_] == 0 || plan_.gradients[complete_].size == 0)) {
      ++complete_;
    }
  }

  const BucketPlan& plan_;
  std::string who_;
  std::vector<bool> in_pass_;         // By parameter.
  std::vector<std::size_t> missing_;  // By gradient: aliases not yet marked in this pass.
  std::vector<bool> in_step_;         // By gradient.
  std::size_t complete_ = 0;
};

}  // namespace accel::detail
