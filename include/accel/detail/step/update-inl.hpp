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
  if (status().verdict != Verdict::update) return false;
  engine_->unscale(&state_.data()->factor);
  if constexpr (Device::host_memory) group_.synchronize(group_.stream());
  return true;
}

template <Backend B>
void DataParallel<B>::end_own_update(Optimizers optimizers, bool updated) {
  prepare(optimizers);
  if (updated) {
    update_weights(optimizers);
    weights_->refresh_copies();
  }
  engine_->reducer().clear();
  end_update();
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
  const detail::BucketPlan& plan = engine_->plan();
  const auto update = [&](std::size_t first, std::size_t last) {
    for (Optimizer<B>* optimizer : optimizers) {
      if (optimizer == nullptr) continue;
      optimizer->update({engine_->reducer().segments(first), last - first, weights_->weight_table(), state_.data(),
                         marks(), engine_->phase() == detail::StepPhase::unscaled});
    }
  };
  if (!plan.sharded) return update(0, plan.segments.size());
  // A bucket at a time, so that its weights are sent while they are in the cache.
  for (const std::size_t b : plan.live_buckets) {
    update(plan.buckets[b].own_first, plan.buckets[b].own_last);
    engine_->trace().begin(detail::Span::weights, b);
    weights_->gather(plan.buckets[b], engine_->reducer().segments().table);
    engine_->trace().end(detail::Span::weights, b);
  }
}

template <Backend B>
detail::Marks DataParallel<B>::marks() const noexcept {
  return {engine_->stats().marks(), skip_unused_};
}

template <Backend B>
void DataParallel<B>::end_update() {
  group_.stream().for_each(engine_->plan().gradients.size(),
                           detail::CountUpdate{state_.data(), marks(), participation_->missed()});
  engine_->end_step();
  if (check_every_ > 0 && engine_->steps() % check_every_ == 0) drift_->begin(engine_->steps(), engine_->caller());
  feed_->deliver(detail::StepStatsReducer<B>::lag);
}

template <Backend B>
void DataParallel<B>::discard(Where where) {
  engine_->require_turn(engine_->is_reduced(), "discard");
  const detail::Call veto{
      .operation = detail::Operation::barrier, .purpose = "a veto", .caller = engine_->caller(where)};
  group_.executor().enqueue({veto}, group_.stream());
  engine_->reducer().clear();
  engine_->end_step();
  feed_->deliver(detail::StepStatsReducer<B>::lag);
}

}  // namespace accel
