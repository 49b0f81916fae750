/// @file
/// The bodies of Optimizer, AdamW and Sgd.
#pragma once

#include <accel/detail/step/engine.hpp>
#include <accel/train/optimizers.hpp>

#include <algorithm>
#include <cfloat>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

namespace accel {

namespace detail {

inline void require_fraction(double value, const char* name) {
  require(is_finite(value) && value >= 0 && value < 1, name, " is ", value, ". It must be from 0 to just below 1.");
}

}  // namespace detail

template <Backend B>
Optimizer<B>::Optimizer(DataParallel<B>& ddp, const Schedule& schedule, double weight_decay,
                        std::vector<const char*> arrays, const std::string& settings, detail::Where where)
    : ddp_(ddp),
      schedule_(schedule),
      arrays_(std::move(arrays)),
      settings_(
          detail::cat(settings, '\n', detail::ScheduleAccess::describe(schedule), "\nweight_decay ", weight_decay)),
      weight_decay_(static_cast<float>(weight_decay)),
      // A few cache lines apart, so that the arrays do not compete for the same cache sets.
      stride_(detail::round_up(ddp.shard().state_size, 1024) + 256),
      table_(detail::upload(ddp.group(), detail::ScheduleAccess::table(schedule))),
      rates_(ddp.group().device(), 1),
      state_(ddp.group().device(), arrays_.size() * stride_),
      guard_(ddp.group()) {
  detail::require(ddp.engine().steps() == 0, "an optimizer was made after ",
                  detail::counted(ddp.engine().steps(), "step"),
                  ", but its schedule and state count from the first. Make it before training and before resume(). ",
                  detail::new_phase_advice);
  detail::require(detail::is_finite(weight_decay) && weight_decay >= 0, "weight_decay is ", weight_decay,
                  ". It must be 0 or more.");
  for (const Parameter& p : ddp.parameters()) {
    detail::require(
        p.frozen || p.data.type == DataType::f32, detail::quote(p.name), " has ", accel::name_of(p.data.type),
        " weights, which small updates would not move. Give f32 weights as `data`, and these as `working_copy`.");
  }
  detail::require_same(ddp.group(), "the optimizer", settings_, ddp.engine().caller(where));
}

template <Backend B>
Optimizer<B>::~Optimizer() = default;

template <Backend B>
void Optimizer<B>::require_for(const DataParallel<B>& ddp) const {
  detail::require(&ddp == &ddp_, "this optimizer was made for another DataParallel. Give each its own.");
}

template <Backend B>
detail::State Optimizer<B>::state() {
  detail::State state;
  for (std::size_t a = 0; a < arrays_.size(); ++a) {
    detail::list_by_parameter(state, detail::cat("optimizer/", arrays_[a], '/'), ddp_.engine().plan(), ddp_.shard(),
                              array(a), false);
  }
  return state;
}

template <Backend B>
void Optimizer<B>::prepare(const detail::StepState* step) {
  const auto [beta1, beta2] = betas();
  ddp_.group().stream().for_each(
      1,
      detail::PrepareRates{rates_.data(), step, detail::ScheduleAccess::curve(schedule_, table_.data()), beta1, beta2});
}

template <Backend B>
AdamW<B>::AdamW(DataParallel<B>& ddp, const AdamWOptions& options, detail::Where where)
    : Optimizer<B>(
          ddp, options.lr, options.weight_decay, {"first_moment", "second_moment"},
          detail::cat("AdamW with betas ", options.beta1, " and ", options.beta2, ", epsilon ", options.epsilon),
          where),
      beta1_(options.beta1),
      beta2_(options.beta2),
      epsilon_(static_cast<float>(options.epsilon)) {
  detail::require_fraction(beta1_, "beta1");
  detail::require_fraction(beta2_, "beta2");
  detail::require(detail::is_finite(epsilon_) && epsilon_ > 0, "epsilon is ", options.epsilon, ". It must be above 0.");
}

template <Backend B>
void AdamW<B>::update(const detail::UpdateContext& context) {
  this->launch(context, detail::AdamWKind{this->array(0), this->array(1), static_cast<float>(1 - beta1_),
                                          static_cast<float>(1 - beta2_), std::max(epsilon_, FLT_MIN)});
}

template <Backend B>
Sgd<B>::Sgd(DataParallel<B>& ddp, const SgdOptions& options, detail::Where where)
    : Optimizer<B>(ddp, options.lr, options.weight_decay,
                   std::vector<const char*>(options.momentum > 0 ? 1 : 0, "velocity"),
                   detail::cat("SGD with momentum ", options.momentum), where),
      momentum_(static_cast<float>(options.momentum)) {
  detail::require_fraction(options.momentum, "momentum");
}

template <Backend B>
void Sgd<B>::update(const detail::UpdateContext& context) {
  this->launch(context, detail::SgdKind{this->array(0), momentum_});
}

}  // namespace accel
