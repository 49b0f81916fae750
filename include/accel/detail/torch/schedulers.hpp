/// @file
/// The state of libtorch's schedulers, which can neither save it nor show it. The rates themselves are the optimizer's.
#pragma once

#include <accel/detail/step/state.hpp>

#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>
#include <array>
#include <cstddef>
#include <string>
#include <utility>

namespace accel::detail {

/// One tensor of doubles for these numbers, which all ranks have alike.
template <class... Number>
StateTensor numbers_tensor(std::string name, Number&... numbers) {
  using Values = std::array<double, sizeof...(Number)>;
  const auto save = [&numbers...] { return Values{static_cast<double>(numbers)...}; };
  const auto load = [&numbers...](const Values& values) {
    std::size_t next = 0;
    ((numbers = static_cast<Number>(values[next++])), ...);
  };
  return replicated_doubles(std::move(name), save, load);
}

inline StateTensor scheduler_tensor(std::string name, torch::optim::LRScheduler& scheduler) {
  struct Derived : torch::optim::LRScheduler {
    using LRScheduler::step_count_;
  };
  return numbers_tensor(std::move(name), scheduler.*&Derived::step_count_);
}

using Plateau = torch::optim::ReduceLROnPlateauScheduler;
inline StateTensor scheduler_tensor(std::string name, Plateau& scheduler);

/// Defines that function. An explicit instantiation is the one place where C++ lets us name private members.
template <auto... Member>
struct PlateauMembers {
  friend StateTensor scheduler_tensor(std::string name, Plateau& scheduler) {
    return numbers_tensor(std::move(name), scheduler.*Member...);
  }
};
template struct PlateauMembers<&Plateau::best, &Plateau::num_bad_epochs, &Plateau::cooldown_counter,
                               &Plateau::last_epoch>;

}  // namespace accel::detail
