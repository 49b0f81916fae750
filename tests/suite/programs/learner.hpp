/// @file
/// One model of a Program on one rank, for one phase, written as a user would write it.
#pragma once

#include "../training.hpp"
#include "program.hpp"

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace test::programs {

using Action = std::function<void()>;

struct Batch {
  Indices samples;
  bool last;
};

class Learner {
  using Optimizer = accel::Optimizer<Backend>;

 public:
  Learner(Group& group, const Program& program, std::size_t m, std::size_t phase, Model& model)
      : group_(group),
        program_(program),
        m_(m),
        spec_(program.models[m]),
        model_(model),
        parameters_(model.parameters),
        own_gradients_(group.device(), own_gradient_size()),
        velocity_(group.device(), 0) {
    for (std::size_t p = 0, at = 0; p < parameters_.size(); at += spec_.tensors[p++].size) {
      const TensorSpec& tensor = spec_.tensors[p];
      parameters_[p].frozen = program.is_frozen(m, p, phase);
      parameters_[p].lr_scale = tensor.lr_scale;
      parameters_[p].data = model.data(tensor.tied_to);
      if (tensor.own_gradient && tensor.size > 0) parameters_[p].grad = own_gradients_.data() + at;
      parameters_[p].grad = parameters_[tensor.tied_to].grad;
      if (tensor.held) hand_over(p);
    }
    spec_.update == Update::buckets ? set_up_buckets() : set_up_ddp();
  }

  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;

  [[nodiscard]] Ddp* ddp() { return ddp_ ? &*ddp_ : nullptr; }
  [[nodiscard]] Optimizer* optimizer() const { return optimizer_.get(); }

  /// `is_main` if the checkpoints were made from this model.
  void add_to(accel::Checkpoints<Backend>& checkpoints, bool is_main) {
    const std::string name = "model" + std::to_string(m_);
    if (!ddp_) {
      for (const auto& one : parameters_) checkpoints.add_replicated({name + one.name, one.shape, one.data});
      return checkpoints.add_replicated(name + "velocity", velocity_);
    }
    if (!is_main) optimizer_ ? checkpoints.add(name, *ddp_, *optimizer_) : checkpoints.add(name, *ddp_);
    if (second_) checkpoints.add(*second_);
    if (!optimizer_ || spec_.second == Update::own) checkpoints.add_sharded(name + "velocity", *ddp_, velocity_);
  }

  /// Before a step, and only where a spell or the phase begins, so a resume must restore what this sets.
  void begin_spell(std::size_t step, bool begins_phase) {
    if (spec_.spell == 0 || (!begins_phase && step % spec_.spell != 0)) return;
    std::array<Indices, 2> lists;
    for (std::size_t p = 0; p < parameters_.size(); ++p) {
      if (!parameters_[p].frozen) lists[program_.is_paused(m_, p, step) ? 1 : 0].push_back(p);
    }
    ddp_->unfreeze(lists[0]);
    ddp_->freeze(lists[1]);
    if (optimizer_) optimizer_->set_lr_scale(program_.lr_scale(m_, false, step));
    if (second_) second_->set_lr_scale(program_.lr_scale(m_, true, step));
  }

  /// When this start's steps are over.
  void check_statuses() {
    if (!ddp_) return;
    ddp_->settle();
    // After a lost rank it first hears of up to two steps that the survivors had not told of.
    const std::size_t earlier = program_.loses_ranks() ? std::min<std::size_t>(heard_.size() - made_.size(), 2) : 0;
    CHECK(decltype(made_)(heard_.begin() + static_cast<std::ptrdiff_t>(earlier), heard_.end()) == made_);
  }

  /// Puts the weights that accel holds where the next phase and the comparison find them.
  void take_back_weights() {
    if (!ddp_) return;
    for (const Action& action : forward(0)) action();
    for (const auto& [p, weights] : seen_) write(group_, model_.data(p), weights);
  }

  /// Whether no scope is open on any rank.
  [[nodiscard]] bool is_between_scopes() const {
    return spec_.options.units.empty() || program_.timing != Timing::anywhere;
  }

  /// This rank's passes, cut wherever a program could do something else.
  std::vector<Action> passes(std::size_t step, const std::vector<Batch>& batches, Dice dice) {
    std::vector<Action> actions;
    for (const std::size_t units = spec_.options.units.size(); units > 0 && dice.one_in(3);) {
      std::ranges::copy(forward(dice.below(units)), std::back_inserter(actions));  // It generates.
    }
    for (const Batch& batch : batches) add_pass(actions, step, batch, dice);
    if (misuses(Misuse::pass_after_last)) actions.insert(actions.end(), 2, [this] { (void)ddp_->backward_pass(); });
    if (program_.event(step, m_) == Event::skip && step % size_of(group_) == rank_of(group_)) {
      actions.resize(dice.below(actions.size() + 1));
      actions.emplace_back([this] { scope_.reset(), ddp_->request_skip(); });
    }
    return actions;
  }

  void finish() { ddp_ ? ddp_->finish() : buckets_->finish(); }

  /// After `finish`, or with `fused` in place of it. Returns whether the weights were updated.
  bool apply(std::size_t step, bool fused) {
    const bool vetoed = program_.event(step, m_) == Event::veto;
    if (fused && (!ddp_ || vetoed)) finish();
    if (!ddp_) return apply_buckets();
    const auto end = [&](auto&... all) { fused ? ddp_->step(all...) : ddp_->apply(all...); };
    const auto own = [this] { update_own_part(); };
    if (vetoed) {
      ddp_->discard();
    } else if (optimizer_) {
      second_ ? end(*second_, *optimizer_) : spec_.second ? end(*optimizer_, own) : end(*optimizer_);
    } else {
      second_ ? end(own, *second_) : end(own);
    }
    seen_.clear();
    made_.push_back(ddp_->status().step);
    return !vetoed && ddp_->status().verdict == accel::Verdict::update;
  }

 private:
  [[nodiscard]] bool misuses(Misuse how) const { return m_ == 0 && program_.misuse == how; }

  [[nodiscard]] std::size_t own_gradient_size() const {
    std::size_t size = 0;
    for (const TensorSpec& tensor : spec_.tensors) size += tensor.size;
    return size;
  }

  void hand_over(std::size_t p) {
    accel::Parameter& parameter = parameters_[p];
    parameter.data = {};
    parameter.working_type = accel::DataType::f32;
    if (spec_.tensors[p].tied_to != p) return (void)(parameter.tied_to = spec_.tensors[p].tied_to);
    parameter.initial = [weights = model_.weights(p)](std::size_t offset, std::span<float> values) {
      std::copy_n(weights.data() + offset, values.size(), values.begin());
    };
  }

  /// The last unit that lists a parameter, or their number for none.
  [[nodiscard]] std::size_t unit_of(std::size_t p) const {
    const auto& units = spec_.options.units;
    for (std::size_t unit = units.size(); unit-- > 0;) {
      if (std::ranges::count(units[unit].parameters, p) > 0) return unit;
    }
    return units.size();
  }

  /// Whenever they are read in one step, they must be the same.
  Floats weights(std::size_t p) {
    const TensorSpec& tensor = spec_.tensors[p];
    if (spec_.options.units.empty()) return model_.weights(tensor.tied_to);
    const Floats found = read(group_, ddp_->weights(p), tensor.size);
    CHECK(found == seen_.emplace(tensor.tied_to, found).first->second);
    return found;
  }

  /// Reads the weights of the units from `first` on, and those in none.
  std::vector<Action> forward(std::size_t first) {
    std::vector<Action> actions;
    for (std::size_t unit = first, units = spec_.options.units.size(); units > 0 && unit <= units; ++unit) {
      if (unit < units) actions.emplace_back([=, this] { scope_.emplace(ddp_->use(unit)); });
      actions.emplace_back([=, this] {
        for (std::size_t p = 0; p < parameters_.size(); ++p) {
          if (unit_of(p) == unit) (void)weights(p);
        }
        scope_.reset();
      });
    }
    return actions;
  }

  void set_up_ddp() {
    accel::DataParallelOptions options = spec_.options;
    if (misuses(Misuse::overlap)) options.buffers = {{"mean", {1}, model_.data(0)}};
    ddp_.emplace(group_, parameters_, options);
    ddp_->on_status([this](const accel::StepStatus& status) { heard_.push_back(status.step); });
    optimizer_ = make_optimizer(spec_.update, false);
    if (spec_.second) second_ = make_optimizer(*spec_.second, true);
  }

  std::unique_ptr<Optimizer> make_optimizer(Update kind, bool second) {
    Indices mine = spec_.second ? Indices() : accel::SgdOptions().parameters;
    for (std::size_t p = 0; p < parameters_.size() && spec_.second; ++p) {
      if (spec_.tensors[p].in_second == second) mine.push_back(p);
    }
    if (kind == Update::own) {
      velocity_ = {group_.device(), ddp_->shard().state_size};
      return nullptr;
    }
    if (kind == Update::adamw) {
      return std::make_unique<accel::AdamW<Backend>>(
          *ddp_,
          accel::AdamWOptions{
              .lr = Program::rate, .epsilon = Program::epsilon, .weight_decay = Program::decay, .parameters = mine});
    }
    const float momentum = kind == Update::momentum ? Program::momentum : 0;
    return std::make_unique<accel::Sgd<Backend>>(*ddp_,
                                                 accel::SgdOptions{Program::rate, momentum, Program::decay, mine});
  }

  void update_own_part() {
    std::vector<accel::Slice> slices = ddp_->shard().slices;
    const Indices& unmarked = ddp_->status().unmarked;
    std::erase_if(slices, [&](const accel::Slice& slice) {
      const std::size_t p = slice.parameter;
      return spec_.update_of(p) != Update::own || ddp_->is_frozen(p) ||
             (spec_.options.skip_unused && std::ranges::count(unmarked, p) > 0);
    });
    update(slices, 1);
  }

  void set_up_buckets() {
    velocity_ = {group_.device(), own_gradient_size()};
    buckets_.emplace(group_, parameters_, spec_.options.buckets, accel::ReduceOp::mean);
  }

  [[nodiscard]] float* grad(std::size_t p) const { return ddp_ ? ddp_->grad(p) : buckets_->grad(p); }

  void add_pass(std::vector<Action>& actions, std::size_t step, const Batch& batch, Dice& dice) {
    double count = 0;
    for (const std::size_t sample : batch.samples) count += program_.tokens(sample);
    actions.emplace_back([this, last = batch.last] {
      ddp_ ? (void)pass_.emplace(ddp_->backward_pass({last})) : buckets_->begin_pass({last});
    });
    actions.emplace_back([this, count] { weigh_pass(count); });

    Indices order;
    for (std::size_t p = parameters_.size(); p-- > 0;) order.push_back(p);
    // It is the order in which tied gradients are added, so for the same bits it must not depend on the rank.
    Dice of_batch{program_.seed, 16, step, m_, batch.samples[0]};
    if (of_batch.one_in(4)) std::swap(order[0], order[of_batch.below(order.size())]);
    accel::detail::sort_by(order, [this](std::size_t p) { return ~unit_of(p); });  // Stable, and the last unit first.
    std::ranges::copy(forward(0), std::back_inserter(actions));
    const bool is_poisoned = program_.event(step, m_) == Event::infinity;
    std::size_t open = spec_.options.units.size();
    for (const std::size_t p : order) {
      const auto uses = [&](std::size_t sample) { return program_.uses(m_, p, sample); };
      const bool paused = program_.is_paused(m_, p, step);
      const bool writes =
          !parameters_[p].frozen && (paused ? spec_.writes_frozen : std::ranges::any_of(batch.samples, uses));
      if (writes &&
          std::exchange(open, unit_of(p)) != unit_of(p)) {  // So it leaves out the units that it does not use.
        actions.emplace_back([=, this] { scope_.reset(), scope_.emplace(pass_->use(open)); });
      }
      if (writes) actions.emplace_back([=, this] { write_gradient(p, batch.samples, p == 0 ? is_poisoned : paused); });
      const bool marks = writes || (!spec_.options.skip_unused && dice.one_in(2));
      const Action mark = [this, p] { ddp_ ? pass_->ready(p) : buckets_->ready(p); };
      actions.insert(actions.end(), misuses(Misuse::marked_twice) ? 2 : marks ? 1 : 0, mark);
    }
    if (!spec_.options.units.empty()) actions.emplace_back([this] { scope_.reset(); });
  }

  void weigh_pass(double count) {
    factor_ = 1;
    count_ += count;
    if (!ddp_) return;
    pass_->count(count);
    if (!misuses(Misuse::scale_unread)) factor_ = read(group_, pass_->loss_scale(), 1)[0];
    if (spec_.options.loss == accel::LossKind::mean && count > 0) factor_ /= static_cast<float>(count);
  }

  void write_gradient(std::size_t p, const Indices& samples, bool poisons) {
    Floats values = times(program_.gradient(m_, p, samples, weights(p)), factor_);
    if (values.empty()) return;
    if (poisons) values[0] = infinity;
    model_.add(grad(p), values);
  }

  bool apply_buckets() {
    const double count = group_.all_reduce(std::exchange(count_, 0));
    std::vector<accel::Slice> slices;
    for (std::size_t p = 0, at = 0; p < parameters_.size(); at += spec_.tensors[p++].size) {
      if (spec_.tensors[p].tied_to == p && !parameters_[p].frozen) slices.push_back({p, 0, spec_.tensors[p].size, at});
    }
    const bool updates = buckets_->report().finite && count > 0;
    if (updates) update(slices, static_cast<float>(group_.size() / count));
    buckets_->clear();
    return updates;
  }

  void update(const std::vector<accel::Slice>& slices, float factor) {
    for (const accel::Slice& slice : slices) {
      const auto& [p, offset, count, state] = slice;
      if (count == 0) continue;
      const bool by_slice = !spec_.options.units.empty();
      float* const stored = by_slice ? ddp_->shard_weights(slice) : model_.data(p) + offset;
      const float* const gradient = by_slice ? ddp_->shard_grad(slice) : grad(p) + offset;
      Floats weights = read(group_, stored, count);
      Floats velocity = times(read(group_, velocity_.data() + state, count), Program::momentum);
      velocity = plus(plus(velocity, times(read(group_, gradient, count), factor)), times(weights, Program::decay));
      write(group_, velocity_.data() + state, velocity);
      write(group_, stored, plus(weights, times(velocity, -Program::rate * parameters_[p].lr_scale)));
    }
  }

  Group& group_;
  const Program& program_;
  std::size_t m_;
  const ModelSpec& spec_;
  Model& model_;
  std::vector<accel::Parameter> parameters_;
  DeviceBuffer<float> own_gradients_;
  DeviceBuffer<float> velocity_;
  std::optional<Ddp> ddp_;
  std::optional<Buckets> buckets_;
  std::unique_ptr<Optimizer> optimizer_;
  std::unique_ptr<Optimizer> second_;
  Indices made_;  // Steps.
  Indices heard_;
  std::optional<Pass> pass_;
  std::optional<accel::UnitScope> scope_;
  std::map<std::size_t, Floats> seen_;  // By parameter, in this step.
  float factor_ = 1;
  double count_ = 0;
};

}  // namespace test::programs
