/// @file
/// The bodies of DataParallel, but for those of the update.
#pragma once

#include <accel/detail/step/drift_check.hpp>
#include <accel/detail/step/engine.hpp>
#include <accel/detail/step/loss_accumulator.hpp>
#include <accel/detail/step/participation.hpp>
#include <accel/detail/step/status_feed.hpp>
#include <accel/detail/step/unit_schedule.hpp>
#include <accel/detail/step/update-inl.hpp>
#include <accel/detail/step/weight_sync.hpp>
#include <accel/train/data_parallel.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace accel {

namespace detail {

template <Backend B>
Reduction reduction_for(ProcessGroup<B>& group, const DataParallelOptions& options) {
  Reduction reduction{std::max(options.sharding, options.sharded ? Sharding::optimizer : Sharding::none),
                      options.reproducible, options.whole_tensors, options.units,
                      static_cast<std::size_t>(group.size())};
  if constexpr (B::Device::host_memory) {
    if (group.executor().streams().communication().is_inline()) reduction.gradient_slots = 1;
    // A network's threads share the cores with the model, so the time of one gather varies widely.
    if (group.world().local_size < group.size()) reduction.weight_slots = 3;
  }
  return reduction;
}

}  // namespace detail

template <Backend B>
DataParallel<B>::DataParallel(ProcessGroup<B>& group, std::vector<Parameter> parameters,
                              const DataParallelOptions& options, Where where)
    : group_(group),
      clip_norm_(options.clip_norm.value_or(0)),
      check_every_(options.check_replicas_every),
      skip_unused_(options.skip_unused),
      engine_(std::make_unique<detail::StepEngine<B>>(group, std::move(parameters), options.buckets, ReduceOp::sum,
                                                      where, detail::reduction_for(group, options), options.buffers)),
      state_(detail::upload(group, std::vector{detail::StepState::starting_from(options.scaler)})),
      weights_(std::make_unique<detail::WeightSync<B>>(group, engine_->plan(), options.buffers, engine_->caller())),
      drift_(std::make_unique<detail::DriftCheck<B>>(group, engine_->plan(), *weights_)),
      participation_(std::make_unique<detail::Participation<B>>(*engine_)),
      losses_(std::make_unique<detail::LossAccumulator<B>>(group, state_.data(), engine_->stats().contribution(),
                                                           options.loss == LossKind::mean, options.reproducible,
                                                           options.scaler)),
      log_(std::make_unique<detail::StatusLog<B>>(*engine_, options.scaler, skip_unused_)),
      feed_(std::make_unique<detail::StatusFeed<B>>(*engine_, *log_)) {
  detail::require(!options.clip_norm || (detail::is_finite(clip_norm_) && clip_norm_ > 0), "clip_norm is ", clip_norm_,
                  ". Give a limit above 0, or leave it out for no clipping.");
  detail::require_same(group, "DataParallel's options",
                       detail::cat(detail::describe(options.scaler), "\nclip_norm ", clip_norm_, "\nthe loss is a ",
                                   options.loss == LossKind::sum ? "sum" : "mean", "\ncheck_replicas_every ",
                                   check_every_, "\nskip_unused ", skip_unused_),
                       engine_->caller());
  engine_->reducer().set_scale({&state_.data()->scale, &state_.data()->unscale});
  weights_->broadcast_weights(engine_->caller());
  weights_->broadcast_buffers(engine_->caller());
  if (check_every_ > 0) check_replicas(where);  // So that later checks allocate nothing.
  group.synchronize();
  units_ = std::make_unique<detail::UnitSchedule<B>>(*engine_, *weights_);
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
void* DataParallel<B>::reduced_gradient(const Slice& slice, DataType type) const {
  return engine_->gradient(slice, type);
}

template <Backend B>
void* DataParallel<B>::stored_weights(const Slice& slice, DataType type) const {
  const std::size_t in_shard = slice.state - engine_->gradient_of(slice).own_state;
  const AnyPointer weights = weights_->store().stored({slice.parameter, slice.offset, slice.count, 0, in_shard});
  detail::require(type == weights.type, group_.who(), ": '", engine_->parameter(slice.parameter).name,
                  "' is stored as ", name_of(weights.type), ", not ", name_of(type),
                  ". Name its type: shard_weights<T>(slice).");
  return weights.address;
}

template <Backend B>
const void* DataParallel<B>::working_weights(std::size_t parameter, DataType type) const {
  const std::string& name = engine_->parameter(parameter).name;
  const AnyPointer weights = weights_->store().place(parameter).working;
  detail::require(type == weights.type, group_.who(), ": the model reads '", name, "' as ", name_of(weights.type),
                  ", not ", name_of(type), ". Name its type: weights<T>(p).");
  engine_->units().require_in_scope(parameter, detail::Direction::forward);
  return weights.address;
}

template <Backend B>
UnitScope DataParallel<B>::use(std::size_t unit, Where where) {
  return units_->open(unit, detail::Direction::forward, where);
}

template <Backend B>
BackwardPass<B> DataParallel<B>::begin_pass(bool last, double default_count, bool fixed) {
  detail::require(fixed || !engine_->plan().fixed_point(), group_.who(), ": reproducible mode needs the same ",
                  "micro-batches on any rank count. Set the sampler's fixed_micro_batches.");
  engine_->require_turn(!engine_->is_reduced(), "backward_pass");
  const bool follows_another = engine_->in_pass();
  if (follows_another) require_scale_read();
  engine_->units().require_closed("backward_pass()");
  if (engine_->phase() == detail::StepPhase::accumulating) units_->send_gradients(false, engine_->caller().where);
  engine_->begin_pass(last);
  if (follows_another) losses_->end_pass();
  losses_->begin_pass(default_count);
  return {*engine_, *losses_, *units_, engine_->passes()};
}

template <Backend B>
void DataParallel<B>::require_can_finish() const {
  engine_->require_turn(!engine_->is_reduced(), "finish");
  detail::require(!engine_->plan().gradients.empty(), group_.who(),
                  ": a model whose parameters are all frozen makes no step. Use its units without a pass.");
  engine_->refuse_capture();
  engine_->units().require_closed("the end of the step");
  if (engine_->in_pass()) require_scale_read();
}

template <Backend B>
void DataParallel<B>::require_scale_read() const {
  if ((requests_ & detail::skip_request) == 0) losses_->require_scale_read();  // A skip may cut a pass off anywhere.
}

template <Backend B>
void DataParallel<B>::finish() {
  require_can_finish();
  if (adapter_ != nullptr) adapter_->end_passes();
  units_->send_gradients(true, engine_->caller().where);
  engine_->serve_sweeps(true);
  if (engine_->in_pass()) losses_->end_pass();
  if (program_stops_ && stops_at_ == 0) stops_at_ = engine_->steps() + detail::StepStatsReducer<B>::depth;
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
  return log_->stopping() || (resumed_stops_at_ != 0 && engine_->steps() >= resumed_stops_at_);
}

template <Backend B>
void DataParallel<B>::freeze(const std::vector<std::size_t>& parameters, Where where) {
  participation_->set_frozen(parameters, true, engine_->caller(where));
}

template <Backend B>
void DataParallel<B>::unfreeze(const std::vector<std::size_t>& parameters, Where where) {
  participation_->set_frozen(parameters, false, engine_->caller(where));
}

template <Backend B>
bool DataParallel<B>::is_frozen(std::size_t parameter) const {
  return participation_->is_frozen(parameter);
}

template <Backend B>
void DataParallel<B>::sync_buffers(Where where) {
  detail::follow_module(adapter_);
  weights_->broadcast_buffers(engine_->caller(where));
  if constexpr (Device::host_memory) group_.synchronize();
}

template <Backend B>
void DataParallel<B>::sync_weights(Where where) {
  detail::follow_module(adapter_);
  spread_weights(where);
}

template <Backend B>
void DataParallel<B>::spread_weights(Where where) {
  engine_->units().require_closed("sync_weights()");
  engine_->serve_sweeps(false);
  engine_->note_rewrite();
  weights_->broadcast_weights(engine_->caller(where));
  if constexpr (Device::host_memory) group_.synchronize();
}

template <Backend B>
void DataParallel<B>::check_replicas(Where where) {
  detail::follow_module(adapter_);
  drift_->begin(engine_->steps(), engine_->caller(where));
  drift_->conclude();
}

template <Backend B>
std::uint64_t DataParallel<B>::updates() {
  return group_.to_host(DeviceSpan(&state_.data()->updates, 1))[0];
}

template <Backend B>
detail::State DataParallel<B>::state() {
  detail::State state;
  const detail::BucketPlan& plan = engine_->plan();
  for (std::size_t p = 0; p < plan.parameters.size(); ++p) {
    if (plan.tied_to[p] != p && adapter_ == nullptr) continue;
    state.push_back(weights_->store().tensor(plan.tied_to[p], "model/" + plan.parameters[p].name));
  }
  for (auto& buffer : detail::buffer_tensors("buffer/", weights_->buffers(), adapter_))
    state.push_back(std::move(buffer));
  state.push_back(detail::whole_tensor("accel/updates", {}, {&state_.data()->updates, DataType::i64}, false));
  state.back().exposed = true;  // So that a later update is noticed.
  const DeviceSpan<LossScaler> scaler(&state_.data()->scaler, 1);
  const auto get = [this, scaler] {
    std::array copy{LossScaler::off()};
    group_.copy(scaler, copy);
    return copy[0];
  };
  state.push_back(detail::scaler_tensor("accel/loss_scaler", get, [this, scaler](const LossScaler& value) {
    group_.copy(std::span(&value, 1), scaler);
  }));
  state.back().source = {0, sizeof(detail::StepState), state_.data()};
  participation_->list(state);
  state.push_back(feed_->backlog());
  const auto stops_at = [this]() -> std::uint64_t {
    if (stops_at_ == 0 && program_stops_) return engine_->steps() + detail::StepStatsReducer<B>::depth;
    return stops_at_ > engine_->steps() ? stops_at_ : 0;
  };
  state.push_back(detail::optional_number<std::uint64_t>(
      "accel/stops_at", 0, stops_at, [this](std::uint64_t steps) { stops_at_ = resumed_stops_at_ = steps; }, true));
  state.back().only_alone = true;
  if (adapter_ != nullptr) adapter_->list(state);
  return state;
}

template <Backend B>
void DataParallel<B>::restored(std::uint64_t steps) {
  engine_->resume_at(steps);
  participation_->restored();
  group_.stream().for_each(1, detail::PublishScale{state_.data()});
  engine_->units().require_closed("resume()");
  weights_->refresh();
  group_.synchronize();
  if (adapter_ != nullptr) adapter_->restored(steps);
}

}  // namespace accel
