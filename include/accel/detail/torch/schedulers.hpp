/// @file
/// The state of libtorch's schedulers, which can neither save it nor show it. The rates themselves are the optimizer's.
#pragma once

#include <accel/detail/step/state.hpp>

#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>
#include <array>
#include <cstddef>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>

namespace accel::detail {

/// One tensor of doubles for these numbers, which all ranks have alike.
template <class... Number>
StateTensor numbers_tensor(std::string name, Number&... numbers) {
  using Values = std::array<double, sizeof...(Number)>;
  const auto save = [&numbers...] {
    const Values values{static_cast<double>(numbers)...};
    return std::string(reinterpret_cast<const char*>(values.data()), sizeof values);
  };
  const auto load = [&numbers...](const TensorHeader& /*saved*/, std::string_view bytes) {
    Values values{};
    std::memcpy(values.data(), bytes.data(), bytes.size());
    std::size_t next = 0;
    ((numbers = static_cast<Number>(values[next++])), ...);
  };
  return {.header = {std::move(name), {sizeof...(Number)}, DataType::f64},
          .on_host = true,
          .save = save,
          .load = load,
          .role = StateTensor::Role::replicated,
          .is_programs = true};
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
