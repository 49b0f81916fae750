/// @file
/// The bodies of DataParallel that end a step: with accel's optimizers, the program's own, both, or a veto.
#pragma once

#include <accel/detail/step/drift_check.hpp>
#include <accel/detail/step/engine.hpp>
#include <accel/detail/step/participation.hpp>
#include <accel/detail/step/status_feed.hpp>
#include <accel/detail/step/weight_sync.hpp>
#include <accel/train/data_parallel.hpp>

#include <algorithm>
#include <cstddef>

namespace accel {

template <Backend B>
void DataParallel<B>::require_fit(Optimizers optimizers) const {
  for (const Optimizer<B>* optimizer : optimizers) {
    if (optimizer != nullptr) optimizer->require_for(*this);
  }
  engine_->roster().require_fit(optimizers);
}

template <Backend B>
void DataParallel<B>::fused_step(Optimizers optimizers) {
  // The rates do not depend on the verdict, so they are made while the last bucket is on its way.
  require_can_finish();
  require_fit(optimizers);
  prepare(optimizers);
  finish();
  update_weights(optimizers);
  end_update();
}

template <Backend B>
void DataParallel<B>::fused_apply(Optimizers optimizers) {
  engine_->require_turn(engine_->phase() == detail::StepPhase::reduced, "apply");
  require_fit(optimizers);
  serve_other_models();
  prepare(optimizers);
  update_weights(optimizers);
  end_update();
}

template <Backend B>
bool DataParallel<B>::begin_own_update(Optimizers optimizers) {
  engine_->require_turn(engine_->is_reduced(), "apply");
  require_fit(optimizers);
  detail::require(engine_->plan().gradient_type != DataType::f16, group_.who(),
                  ": unscaled gradients would underflow in f16. ",
                  "Store them as f32 or bf16, or use one of accel's optimizers.");
  serve_other_models();
  if (status().verdict != Verdict::update) return false;
  engine_->begin_update();
  engine_->unscale(&state_.data()->factor);
  if constexpr (Device::host_memory) group_.synchronize(group_.stream());
  if (adapter_ != nullptr) adapter_->begin_own_update(status());
  return true;
}

template <Backend B>
void DataParallel<B>::end_own_update(Optimizers optimizers, bool updated) {
  serve_other_models();
  prepare(optimizers);
  if (updated) {
    weights_->refresh_copies();
    update_weights(optimizers);
  }
  if (adapter_ == nullptr) engine_->reducer().clear();
  end_update();
}

/// Since `finish`, ranks may have used the units of other models, but not of this one.
template <Backend B>
void DataParallel<B>::serve_other_models() {
  if (!group_.executor().streams().sweeps().has_only(engine_->caller().owner.number)) engine_->serve_sweeps(false);
}

template <Backend B>
void DataParallel<B>::prepare(Optimizers optimizers) {
  for (Optimizer<B>* optimizer : optimizers) {
    if (optimizer == nullptr) continue;
    engine_->roster().enrol(*optimizer);
    optimizer->prepare(state_.data(), weights_->weight_table(), participation_->missed());
  }
}

template <Backend B>
void DataParallel<B>::update_weights(Optimizers optimizers) {
  engine_->begin_update();
  const detail::BucketPlan& plan = engine_->plan();
  const auto update = [&](std::size_t first, std::size_t last) {
    for (Optimizer<B>* optimizer : optimizers) {
      if (optimizer == nullptr) continue;
      optimizer->update({engine_->reducer().segments(first), last - first, weights_->weight_table(), state_.data(),
                         marks(), engine_->phase() == detail::StepPhase::unscaled});
    }
  };
  if (!plan.sharded) return update(0, plan.segments.size());
  // A bucket's weights leave while the next are updated, in the order in which the forward pass needs them. With whole
  // tensors a bucket has one owner, so all ranks update first, lest they take turns.
  const auto each_bucket = [&](const auto& visit) {
    for (std::size_t b = plan.buckets.size(); b-- > 0;) {
      if (plan.buckets[b].live && plan.buckets[b].unit == detail::no_unit) visit(b);
    }
    for (const auto& unit : plan.units) {
      for (const std::size_t b : unit.buckets) {
        if (plan.buckets[b].live) visit(b);
      }
    }
  };
  const auto update_bucket = [&](std::size_t b) { update(plan.buckets[b].own_first, plan.buckets[b].own_last); };
  detail::Trace<B>& trace = engine_->trace();
  if (plan.whole_tensors) each_bucket(update_bucket);
  each_bucket([&](std::size_t b) {
    if (!plan.whole_tensors) update_bucket(b);
    if (weights_->is_fetched(b)) return;
    weights_->order();
    trace.begin(detail::Span::weights, b);
    weights_->gather(b);
    trace.end(detail::Span::weights, b);
  });
  weights_->empty_slots();
  trace.begin(detail::Span::stall, 2 * plan.units.size());
  weights_->await_unscoped();
  trace.end(detail::Span::stall, 2 * plan.units.size());
}

template <Backend B>
detail::Marks DataParallel<B>::marks() const noexcept {
  return {engine_->stats().marks(), skip_unused_};
}

template <Backend B>
void DataParallel<B>::end_update() {
  group_.stream().for_each(engine_->plan().gradients.size(),
                           detail::CountUpdate{state_.data(), marks(), participation_->missed()});
  if (adapter_ != nullptr) adapter_->end_step();
  engine_->end_step();
  try {
    if (check_every_ > 0 && engine_->steps() % check_every_ == 0) drift_->begin(engine_->steps(), engine_->caller());
  } catch (const JobError&) {  // NOLINT(bugprone-empty-catch): the step is applied, and the next collective throws.
  }
  feed_->deliver(detail::StepStatsReducer<B>::lag);
}

template <Backend B>
void DataParallel<B>::discard(Where where) {
  engine_->require_turn(engine_->is_reduced(), "discard");
  const detail::Call veto{
      .operation = detail::Operation::barrier, .purpose = "a veto", .caller = engine_->caller(where)};
  group_.executor().enqueue({veto}, group_.stream());
  engine_->reducer().clear();
  if (adapter_ != nullptr) adapter_->end_step();
  engine_->end_step();
  feed_->deliver(detail::StepStatsReducer<B>::lag);
}

}  // namespace accel
