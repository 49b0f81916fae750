/// @file
/// The bodies of Optimizer, AdamW and Sgd.
#pragma once

#include <accel/detail/step/engine.hpp>
#include <accel/detail/step/optimizer_share.hpp>
#include <accel/train/optimizers.hpp>

#include <algorithm>
#include <cfloat>
#include <cstddef>
#include <cstdint>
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
                        const std::vector<std::size_t>& parameters, std::vector<const char*> arrays,
                        const std::string& settings, detail::Where where)
    : ddp_(ddp),
      schedule_(schedule),
      arrays_(std::move(arrays)),
      settings_(
          detail::cat(settings, '\n', detail::ScheduleAccess::describe(schedule), "\nweight_decay ", weight_decay)),
      weight_decay_(static_cast<float>(weight_decay)),
      tensors_(detail::tensors_of(ddp.engine().plan(), parameters)),
      shifts_(ddp.group().device(), 0),
      table_(detail::upload(ddp.group(), detail::ScheduleAccess::table(schedule))),
      rates_(ddp.group().device(), tensors_.size()),
      state_(ddp.group().device(), 0),
      guard_(ddp.group()) {
  detail::require(ddp.engine().steps() == 0, "an optimizer was made after ",
                  detail::counted(ddp.engine().steps(), "step"),
                  ", but its schedule and state count from the first. Make it before training and before resume(). ",
                  detail::new_phase_advice);
  detail::require(detail::is_finite(weight_decay) && weight_decay >= 0, "weight_decay is ", weight_decay,
                  ". It must be 0 or more.");
  const detail::BucketPlan& plan = ddp.engine().plan();
  std::string agreed = settings_;
  for (std::size_t t = 0; t < tensors_.size(); ++t) {
    const Parameter& p = plan.parameters[plan.gradients[t].parameter];
    detail::require(
        !tensors_[t] || p.data.type == DataType::f32, detail::quote(p.name), " has ", accel::name_of(p.data.type),
        " weights, which small updates would not move. Give f32 weights as `data`, and these as `working_copy`.");
    agreed += detail::cat(tensors_[t] ? "\nit updates " : "\nit leaves ", detail::quote(p.name));
  }
  detail::require_same(ddp.group(), "the optimizer", agreed, ddp.engine().caller(where));
  const detail::OptimizerShare share(plan, ddp.shard(), tensors_);
  shifts_ = detail::upload(ddp.group(), share.shifts);
  // A few cache lines apart, so that the arrays do not compete for the same cache sets.
  stride_ = detail::round_up(share.shard.state_size, 1024) + 256;
  state_ = {ddp.group().device(), arrays_.size() * stride_};
  if (has_state() && !label().empty()) ddp.engine().roster().claim(tensors_);
}

template <Backend B>
Optimizer<B>::~Optimizer() = default;

template <Backend B>
void Optimizer<B>::require_for(const DataParallel<B>& ddp) const {
  detail::require(&ddp == &ddp_, "this optimizer was made for another DataParallel. Give each its own.");
}

template <Backend B>
double Optimizer<B>::learning_rate(std::uint64_t updates) const {
  auto change = scales_.rbegin();
  while (change->from > updates) ++change;
  return schedule_(updates) * change->scale;
}

template <Backend B>
void Optimizer<B>::set_lr_scale(double scale, detail::Where where) {
  detail::require_same(ddp_.group(), "the optimizer",
                       detail::cat("lr_scale ", scale, ", whose bits are ", detail::bit_cast<std::uint64_t>(scale)),
                       ddp_.engine().caller(where));
  detail::require(detail::is_finite(scale) && scale >= 0, "set_lr_scale was given ", scale,
                  ". It must be finite, and 0 or more.");
  if (scale == lr_scale()) return;
  scales_.push_back({ddp_.updates(), scale});
  ddp_.engine().roster().refresh(*this);
  ddp_.engine().note_change();
}

template <Backend B>
std::string Optimizer<B>::label() const {
  const detail::BucketPlan& plan = ddp_.engine().plan();
  if (std::find(tensors_.begin(), tensors_.end(), false) == tensors_.end()) return "";
  for (std::size_t p = 0; p < plan.parameters.size(); ++p) {
    if (!plan.parameters[p].frozen && tensors_[plan.gradient_of[p]]) return plan.parameters[p].name;
  }
  return "no parameter";
}

template <Backend B>
detail::State Optimizer<B>::state() {
  detail::State state;
  const detail::BucketPlan& plan = ddp_.engine().plan();
  const detail::OptimizerShare share(plan, ddp_.shard(), tensors_);
  for (std::size_t a = 0; a < arrays_.size(); ++a) {
    detail::list_by_parameter(state, detail::cat("optimizer/", arrays_[a], '/'), plan, share.shard, array(a), false,
                              tensors_);
  }
  const auto restore = [this](double saved) {
    if (lr_scale() != 1 && lr_scale() != saved && ddp_.group().is_main()) {
      detail::notice("resume() changed lr_scale from ", lr_scale(), " to the checkpoint's ", saved,
                     ". To change that, call set_lr_scale() after resume().");
    }
    scales_ = {{0, saved}};
  };
  const std::string name = label();
  state.push_back(detail::optional_number<double>(
      detail::cat("optimizer/lr_scale", name.empty() ? "" : "/", name), 1, [this] { return lr_scale(); }, restore,
      true));
  return state;
}

template <Backend B>
void Optimizer<B>::prepare(const detail::StepState* step, const detail::WeightInfo* targets,
                           const std::uint64_t* missed) {
  const auto [beta1, beta2] = betas();
  const detail::Curve curve = detail::ScheduleAccess::curve(schedule_, table_.data());
  ddp_.group().stream().for_each(
      rates_.size(), detail::PrepareRates{rates_.data(), step, targets, missed, curve, lr_scale(), beta1, beta2});
}

template <Backend B>
AdamW<B>::AdamW(DataParallel<B>& ddp, const AdamWOptions& options, detail::Where where)
    : Optimizer<B>(
          ddp, options.lr, options.weight_decay, options.parameters, {"first_moment", "second_moment"},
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
    : Optimizer<B>(ddp, options.lr, options.weight_decay, options.parameters,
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
