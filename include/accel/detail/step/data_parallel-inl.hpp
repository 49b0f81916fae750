/// @file
/// The bodies of DataParallel.
#pragma once

#include <accel/detail/step/drift_check.hpp>
#include <accel/detail/step/engine.hpp>
#include <accel/detail/step/loss_accumulator.hpp>
#include <accel/detail/step/status_feed.hpp>
#include <accel/detail/step/weight_sync.hpp>
#include <accel/train/data_parallel.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace accel {

template <Backend B>
DataParallel<B>::DataParallel(ProcessGroup<B>& group, std::vector<Parameter> parameters,
                              const DataParallelOptions& options, Where where)
    : group_(group),
      clip_norm_(options.clip_norm.value_or(0)),
      check_every_(options.check_replicas_every),
      engine_(std::make_unique<detail::StepEngine<B>>(
          group, std::move(parameters), options.buckets, ReduceOp::sum, where,
          detail::Reduction{.sharded = options.sharded && group.size() > 1, .fixed_point = options.reproducible},
          options.buffers)),
      state_(detail::upload(group, std::vector{detail::StepState::starting_from(options.scaler)})),
      weights_(std::make_unique<detail::WeightSync<B>>(group, engine_->plan(), options.buffers, engine_->caller())),
      drift_(std::make_unique<detail::DriftCheck<B>>(group, engine_->plan())),
      losses_(std::make_unique<detail::LossAccumulator<B>>(group, state_.data(), engine_->stats().contribution(),
                                                           options.loss == LossKind::mean, options.reproducible,
                                                           options.scaler)),
      log_(std::make_unique<detail::StatusLog<B>>(*engine_, options.scaler)),
      feed_(std::make_unique<detail::StatusFeed<B>>(*engine_, *log_)) {
  detail::require(!options.clip_norm || (detail::is_finite(clip_norm_) && clip_norm_ > 0), "clip_norm is ", clip_norm_,
                  ". Give a limit above 0, or leave it out for no clipping.");
  detail::require_same(
      group, "DataParallel's options",
      detail::cat(detail::describe(options.scaler), "\nclip_norm ", clip_norm_, "\nthe loss is a ",
                  options.loss == LossKind::sum ? "sum" : "mean", "\ncheck_replicas_every ", check_every_),
      engine_->caller());
  engine_->reducer().set_scale({&state_.data()->scale, &state_.data()->unscale});
  weights_->broadcast_weights(engine_->caller());
  weights_->broadcast_buffers(engine_->caller());
  if (check_every_ > 0) check_replicas(where);  // So that later checks allocate nothing.
  group.synchronize();
}

template <Backend B>
DataParallel<B>::~DataParallel() = default;

template <Backend B>
const std::vector<Parameter>& DataParallel<B>::parameters() const noexcept {
  return engine_->plan().parameters;
}

template <Backend B>
const Shard& DataParallel<B>::shard() const noexcept {
  return engine_->shard();
}

template <Backend B>
void* DataParallel<B>::gradient(std::size_t parameter, DataType type) const {
  return engine_->gradient(parameter, type);
}

template <Backend B>
BackwardPass<B> DataParallel<B>::begin_pass(bool last, double default_count, bool fixed) {
  detail::require(fixed || !engine_->plan().fixed_point(), group_.who(), ": reproducible mode needs the same ",
                  "micro-batches on any rank count. Set the sampler's fixed_micro_batches.");
  engine_->require_turn(!engine_->is_reduced(), "backward_pass");
  const bool follows_another = engine_->in_pass();
  if (follows_another) require_scale_read();
  engine_->begin_pass(last);
  if (follows_another) losses_->end_pass();
  losses_->begin_pass(default_count);
  return {*engine_, *losses_, engine_->passes()};
}

template <Backend B>
void DataParallel<B>::require_can_finish() const {
  engine_->require_turn(!engine_->is_reduced(), "finish");
  engine_->refuse_capture();
  if (engine_->in_pass()) require_scale_read();
}

template <Backend B>
void DataParallel<B>::require_scale_read() const {
  if ((requests_ & detail::skip_request) == 0) losses_->require_scale_read();  // A skip may cut a pass off anywhere.
}

template <Backend B>
void DataParallel<B>::finish() {
  require_can_finish();
  if (engine_->in_pass()) losses_->end_pass();
  engine_->finish(requests_.exchange(0),
                  detail::DecideStep{state_.data(), static_cast<std::size_t>(group_.size()),
                                     static_cast<double>(engine_->reducer().gain()), clip_norm_});
  log_->act_on_oldest();
  if (const StepStatus* settled = weights_->buffers().empty() ? nullptr : settled_status()) {
    if (settled->verdict == Verdict::overflow) weights_->warn_of_non_finite_buffers(settled->step);
  }
  if (engine_->steps() > drift_->begun_at() + detail::StepStatsReducer<B>::lag) drift_->conclude();
}

template <Backend B>
void DataParallel<B>::fused_step(Optimizer<B>& optimizer) {
  // The rates do not depend on the verdict, so they are made while the last bucket is on its way.
  require_can_finish();
  prepare(optimizer);
  finish();
  update_weights(optimizer);
}

template <Backend B>
void DataParallel<B>::apply(Optimizer<B>& optimizer) {
  engine_->require_turn(engine_->phase() == detail::StepPhase::reduced, "apply");
  prepare(optimizer);
  update_weights(optimizer);
}

template <Backend B>
void DataParallel<B>::prepare(Optimizer<B>& optimizer) {
  optimizer.require_for(*this);
  auto& updater = engine_->updater();
  detail::require(updater.optimizer == nullptr || updater.optimizer == &optimizer,
                  "a DataParallel was given a second optimizer, whose schedule and state would not start afresh. ",
                  detail::new_phase_advice);
  updater = {&optimizer, optimizer.has_state()};
  optimizer.prepare(state_.data());
}

template <Backend B>
void DataParallel<B>::update_weights(Optimizer<B>& optimizer) {
  const detail::BucketPlan& plan = engine_->plan();
  const auto update = [&](std::size_t first, std::size_t last) {
    optimizer.update({engine_->reducer().segments(first), last - first, weights_->weight_table(), state_.data()});
  };
  if (plan.sharded) {
    // A bucket at a time, so that its weights are sent while they are in the cache.
    for (std::size_t b = 0; b < plan.buckets.size(); ++b) {
      update(plan.buckets[b].own_first, plan.buckets[b].own_last);
      gather_weights(b);
    }
  } else {
    update(0, plan.segments.size());
  }
  end_update();
}

template <Backend B>
bool DataParallel<B>::begin_own_update() {
  engine_->require_turn(engine_->is_reduced(), "apply");
  detail::require(engine_->plan().gradient_type != DataType::f16, group_.who(),
                  ": unscaled gradients would underflow in f16. ",
                  "Store them as f32 or bf16, or use one of accel's optimizers.");
  if (status().verdict != Verdict::update) return false;
  engine_->unscale(&state_.data()->factor);
  if constexpr (Device::host_memory) group_.synchronize(group_.stream());
  return true;
}

template <Backend B>
void DataParallel<B>::end_own_update(bool updated) {
  if (updated) {
    for (std::size_t b = 0; engine_->plan().sharded && b < engine_->plan().buckets.size(); ++b) gather_weights(b);
    weights_->refresh_copies();
  }
  engine_->reducer().clear();
  end_update();
}

template <Backend B>
void DataParallel<B>::gather_weights(std::size_t bucket) {
  engine_->trace().begin(detail::Span::weights, bucket);
  weights_->gather(engine_->plan().buckets[bucket], engine_->reducer().segments().table);
  engine_->trace().end(detail::Span::weights, bucket);
}

template <Backend B>
void DataParallel<B>::end_update() {
  group_.stream().for_each(1, detail::CountUpdate{state_.data()});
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

template <Backend B>
const StepStatus& DataParallel<B>::status(std::size_t age) {
  return log_->read(age);
}

template <Backend B>
const StepStatus* DataParallel<B>::settled_status() {
  constexpr std::size_t lag = detail::StepStatsReducer<B>::lag;
  return engine_->stats().steps() > lag ? &status(lag) : nullptr;
}

template <Backend B>
void DataParallel<B>::on_status(std::function<void(const StepStatus&)> listener) {
  feed_->listen(std::move(listener));
}

template <Backend B>
void DataParallel<B>::settle() {
  engine_->require_turn(!engine_->is_reduced(), "settle");
  feed_->deliver(0);
}

template <Backend B>
bool DataParallel<B>::stopping() const noexcept {
  return log_->stopping();
}

template <Backend B>
void DataParallel<B>::sync_buffers(Where where) {
  weights_->broadcast_buffers(engine_->caller(where));
  if constexpr (Device::host_memory) group_.synchronize();
}

template <Backend B>
void DataParallel<B>::sync_weights(Where where) {
  weights_->broadcast_weights(engine_->caller(where));
  if constexpr (Device::host_memory) group_.synchronize();
}

template <Backend B>
void DataParallel<B>::check_replicas(Where where) {
  drift_->begin(engine_->steps(), engine_->caller(where));
  drift_->conclude();
}

template <Backend B>
detail::State DataParallel<B>::state() {
  detail::State state;
  const detail::BucketPlan& plan = engine_->plan();
  for (std::size_t p = 0; p < plan.parameters.size(); ++p) {
    const Parameter& one = plan.parameters[p];
    if (plan.tied_to[p] == p) state.push_back(detail::whole_tensor("model/" + one.name, one.shape, one.data, false));
  }
  for (const Tensor& one : weights_->buffers())
    state.push_back(detail::whole_tensor("buffer/" + one.name, one.shape, one.data, false));
  state.push_back(detail::whole_tensor("accel/updates", {}, {&state_.data()->updates, DataType::i64}, false));
  const DeviceSpan<LossScaler> scaler(&state_.data()->scaler, 1);
  const auto get = [this, scaler] {
    std::array copy{LossScaler::off()};
    group_.copy(scaler, copy);
    return copy[0];
  };
  state.push_back(detail::scaler_tensor("accel/loss_scaler", get, [this, scaler](const LossScaler& value) {
    group_.copy(std::span(&value, 1), scaler);
  }));
  return state;
}

template <Backend B>
void DataParallel<B>::restored(std::uint64_t steps) {
  engine_->resume_at(steps);
  group_.stream().for_each(1, detail::PublishScale{state_.data()});
  weights_->refresh_copies();
  group_.synchronize();
}

}  // namespace accel
