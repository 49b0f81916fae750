/// @file
/// The bodies of Checkpoints, but for those that start a run and that save it after a failure.
#pragma once

#include <accel/detail/checkpoint/inspection.hpp>
#include <accel/detail/checkpoint/models.hpp>
#include <accel/detail/checkpoint/per_rank.hpp>
#include <accel/detail/checkpoint/resume-inl.hpp>
#include <accel/detail/checkpoint/sampler_record.hpp>
#include <accel/detail/checkpoint/saver.hpp>
#include <accel/detail/checkpoint/stop_poll.hpp>
#include <accel/detail/checkpoint/survival-inl.hpp>
#include <accel/train/checkpoints.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel {

template <Backend B>
Checkpoints<B>::Checkpoints(ProcessGroup<B>& group, const CheckpointOptions& options, Where where)
    : group_(group),
      options_(options),
      caller_(where),
      folder_(std::make_unique<detail::CheckpointFolder>(options.directory)),
      contents_(std::make_unique<detail::Contents>()),
      models_(std::make_unique<detail::Models<B>>()),
      saver_(std::make_unique<detail::Saver<B>>(group, *folder_, *contents_, caller_)) {
  detail::require(options.keep > 0, "Checkpoints would keep none. Set keep to 1 or more.");
  if (options.stop_on_signals || group.executor().job().entry().may_grow) {
    poll_ = std::make_unique<detail::StopPoll<B>>(group, detail::now, options.stop_on_signals);
  }
}

template <Backend B>
Checkpoints<B>::Checkpoints(DataParallel<B>& ddp, const CheckpointOptions& options, Where where)
    : Checkpoints(ddp.group(), options, where) {
  contents_->add(models_->add("", ddp));
}

template <Backend B>
Checkpoints<B>::Checkpoints(DataParallel<B>& ddp, Optimizer<B>& optimizer, const CheckpointOptions& options,
                            Where where)
    : Checkpoints(ddp, options, where) {
  optimizer.require_for(ddp);
  add(optimizer);
}

template <Backend B>
void Checkpoints<B>::add_model(const std::string& name, DataParallel<B>& ddp, Optimizer<B>* optimizer) {
  detail::require(!name.empty(), "a model was added to Checkpoints without a name. Give it one.");
  contents_->require_open(name);
  detail::require(&ddp.group().executor() == &group_.executor(), "the model ", detail::quote(name),
                  " is of another group than these Checkpoints. Make both from one group, or give it Checkpoints and ",
                  "a directory of its own.");
  if (optimizer != nullptr) optimizer->require_for(ddp);
  contents_->add(models_->add(name, ddp));
  if (optimizer != nullptr) add(*optimizer);
}

template <Backend B>
void Checkpoints<B>::add(Optimizer<B>& optimizer) {
  contents_->require_open("optimizer");
  contents_->add(models_->add(optimizer));
}

template <Backend B>
void Checkpoints<B>::add_own(detail::StateTensor tensor, bool replicated, Changes changes) {
  tensor.header.name.insert(0, "user/");
  tensor.role = replicated ? detail::StateTensor::Role::replicated : detail::StateTensor::Role::added;
  tensor.is_programs = true;
  tensor.exposed = changes == Changes::only_in_update;
  contents_->add(std::move(tensor));
}

template <Backend B>
detail::StateTensor Checkpoints<B>::own(const std::string& name, LossScaler& scaler) {
  detail::StateTensor tensor =
      detail::scaler_tensor(name, [&scaler] { return scaler; }, [&scaler](const LossScaler& value) { scaler = value; });
  tensor.on_host = true;
  tensor.source = {0, sizeof scaler, &scaler};
  return tensor;
}

template <Backend B>
detail::StateTensor Checkpoints<B>::own(const char* call, const std::string& name, std::function<std::string()> save,
                                        std::function<void(std::string_view)> load) {
  detail::require(save && load, call, " needs both functions for ", detail::quote(name), '.');
  return {
      .header = {name, {}},
      .on_host = true,
      .save = std::move(save),
      .load = [load = std::move(load)](const detail::TensorHeader& /*saved*/, std::string_view bytes) { load(bytes); }};
}

template <Backend B>
void Checkpoints<B>::add_bytes(const std::string& name, std::function<std::string()> save,
                               std::function<void(std::string_view)> load) {
  add_own(own("add_bytes", name, std::move(save), std::move(load)), false);
}

template <Backend B>
void Checkpoints<B>::add_replicated(const std::string& name, std::function<std::string()> save,
                                    std::function<void(std::string_view)> load) {
  add_own(own("add_replicated", name, std::move(save), std::move(load)), true);
}

template <Backend B>
void Checkpoints<B>::add_row(const std::string& name, const detail::Operand& array) {
  contents_->add(detail::row_for_each_rank(name, group_.world(), array));
}

template <Backend B>
void Checkpoints<B>::add_per_rank(const std::string& name, std::function<std::string()> save,
                                  std::function<void(const std::vector<std::string>&)> load) {
  detail::require(save && load, "add_per_rank needs both functions for ", detail::quote(name), '.');
  contents_->add(detail::StateTensor{
      .header = {"per_rank/" + name, {}},
      .save = [this, save = std::move(save)] { return detail::join_ranks(group_.gather(save(), 0, caller_)); },
      .load = [load = std::move(load)](const detail::TensorHeader& saved,
                                       std::string_view whole) { load(detail::split_ranks(saved, whole)); },
      .role = detail::StateTensor::Role::per_rank});
}

template <Backend B>
void Checkpoints<B>::add_by_parameter(const std::string& name, const DataParallel<B>* ddp,
                                      const detail::Operand& array) {
  const auto* model = models_->find(ddp != nullptr ? ddp : models_->main());
  detail::require(model != nullptr, "add_sharded needs the shards of a DataParallel for ", detail::quote(name),
                  ". Make the Checkpoints from it, or add it first and call add_sharded(name, ddp, array).");
  const Shard& shard = model->ddp->shard();
  detail::require(array.count == shard.state_size, detail::quote(name), " has ", array.count,
                  " elements. Give it shard().state_size, which is ", shard.state_size, '.');
  detail::State state;
  detail::list_by_parameter(state, detail::cat(model->prefix(), "user/", name, '/'), model->ddp->engine().plan(), shard,
                            {array.data, array.type}, array.on_host);
  for (detail::StateTensor& tensor : state) tensor.is_programs = true;
  contents_->add(std::move(state));
}

template <Backend B>
CheckpointOutcome Checkpoints<B>::after(const DistributedSampler::Step& step) {
  detail::require(!resumed_ || sampler_.has_value(),
                  "after() was given a sampler's step, but resume() was not given the sampler. Pass it.");
  const CheckpointOutcome outcome = end_step(step.index());
  // A stop request may take two steps to reach all ranks, so after the last step they are asked directly.
  return step.is_last() && !outcome.stopping && interrupted() ? CheckpointOutcome{true, true} : outcome;
}

template <Backend B>
CheckpointOutcome Checkpoints<B>::after(std::size_t step) {
  detail::require(!sampler_may_be_new_,
                  "after() was given a number, but resume_with_new() needs to know the sampler's ",
                  "own steps. Pass it the step.");
  return end_step(step);
}

template <Backend B>
CheckpointOutcome Checkpoints<B>::end_step(std::size_t step) {
  require_ready("after");
  const bool is_retry = save_due_ && step + 1 == steps_;
  const std::size_t finished = models_->main() != nullptr || is_retry ? steps() : steps_ + 1;
  detail::require(step + 1 == finished, group_.who(), ": after() was told of step ", step, " at the end of ",
                  detail::counted(finished, "step"), ". Number the steps from 0, and go on from what resume() returns.",
                  models_->main() == nullptr
                      ? ""
                      : " For a model that does not make exactly these steps, as in a run of several phases, make the "
                        "Checkpoints from the group and use add(name, ddp, optimizer).");
  if (finished == steps_) models_->require_between_steps("after");
  save_due_ = save_due_ || (options_.every > 0 && finished / options_.every > steps_ / options_.every);
  steps_ = finished;
  models_->note_accumulation();
  note_finished_step();
  stop_due_ = stop_due_ || models_->stopping() || hears_signal();
  if (signalled() || models_->were_asked_to_stop()) models_->request_stop();
  models_->end_step();
  save_due_ = save_due_ || stop_due_;
  if (saver_->is_writing() && saver_->has_written()) wait();
  if (!save_due_) return {};
  if (accumulates()) {
    if (!std::exchange(told_of_waiting_, true) && group_.is_main()) {
      detail::notice("saves and stops wait until no model has gradients that its step has yet to apply.");
    }
    return {};
  }
  save();
  if (stop_due_ && !interrupted()) wait();
  return {true, std::exchange(stop_due_, false)};
}

template <Backend B>
bool Checkpoints<B>::accumulates() {
  return models_->has_added() && group_.any(models_->are_accumulating(), caller_);
}

template <Backend B>
bool Checkpoints<B>::interrupted() {
  require_ready("interrupted");
  models_->require_between_steps("interrupted");
  if (!group_.any(signalled(), caller_)) return false;
  if (saved_at_ != moment()) save();
  wait();
  detail::Job& job = group_.executor().job();
  const bool by_signal = !job.entry().may_grow || group_.any(poll_->has_had_signal(), caller_);
  if (by_signal && group_.is_main() && !job.stopped()) {
    detail::notice("stopped by a signal after ", detail::counted(steps(), "step"),
                   ", which are saved. The same command goes on from there.");
  }
  job.mark_stopped();
  return true;
}

template <Backend B>
void Checkpoints<B>::save() {
  // The program may have changed a rate since `after`, and survivors on another host must not save the old one.
  if (snapshot_ && follows_steps_ && !save_due_ && steps() == steps_ && !models_->have_stepped())
    snapshot_->take(steps_);
  if (write(*saver_, options_.keep, good_, options_.background)) good_ = {steps(), steps() + 1};
  companions_->note_use();
  if (steps() > resumed_at_) group_.executor().job().entry().has_advanced = true;
  save_due_ = false;
  saved_at_ = moment();
}

template <Backend B>
void Checkpoints<B>::wait() {
  if (!saver_->is_writing()) return;
  const Moment begun = saved_at_.value_or(Moment{});
  const bool was_due = std::exchange(save_due_, true);  // These two stay so if it throws.
  saved_at_.reset();
  if (saver_->finish()) good_ = {begun[0], begun[0] + 1};
  save_due_ = was_due;
  saved_at_ = begun;
}

template <Backend B>
void Checkpoints<B>::save_to(const std::string& directory) {
  detail::CheckpointFolder folder(directory);
  detail::Saver<B> saver(group_, folder, *contents_, caller_);
  write(saver, 1, {}, false);
}

template <Backend B>
bool Checkpoints<B>::signalled() const noexcept {
  return poll_ && poll_->signalled();
}

template <Backend B>
bool Checkpoints<B>::hears_signal() {
  if (!poll_) return false;
  // A CPU has the newest step's requests at hand, where a GPU's host would have to wait for them.
  const bool must_ask =
      poll_->asks() || !models_->have_stepped() || (B::Device::host_memory && models_->carried_stop());
  if (!poll_->after_step(must_ask, caller_)) return false;
  std::vector<std::uint8_t> flags(static_cast<std::size_t>(group_.size()));
  group_.all_gather(std::array<std::uint8_t, 1>{poll_->has_had_signal()}, flags, caller_);
  std::vector<int> ranks;
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (flags[static_cast<std::size_t>(rank)] != 0) ranks.push_back(rank);
  }
  if (group_.is_main()) {
    detail::notice(
        "stopping after step ", steps_ - 1,
        ranks.empty() ? " to take in a host" : " at the request of " + group_.executor().context().name_ranks(ranks),
        '.');
  }
  return true;
}

template <Backend B>
std::size_t Checkpoints<B>::steps() const noexcept {
  return models_->main() != nullptr ? models_->main()->engine().steps() : steps_;
}

template <Backend B>
auto Checkpoints<B>::moment() const noexcept -> Moment {
  return {steps(), models_->changes()};
}

template <Backend B>
void Checkpoints<B>::require_ready(const char* call) const {
  detail::require(resumed_, call, "() came before resume(). Resume first, or earlier work could be replaced.");
  models_->require_can_save(call);
}

template <Backend B>
detail::Header Checkpoints<B>::header(std::size_t steps) const {
  return {steps, sampler_ ? detail::SamplerRecord::text_of(*sampler_, steps) : "", settings_, 0, {}};
}

/// The result of each entry's `save`.
template <Backend B>
std::vector<std::string> Checkpoints<B>::compute(bool only_replicated) const {
  std::vector<std::string> computed;
  for (const detail::StateTensor& entry : contents_->entries()) {
    const bool wanted =
        entry.save && !entry.only_alone && (!only_replicated || entry.role == detail::StateTensor::Role::replicated);
    computed.push_back(wanted ? entry.save() : "");
  }
  return computed;
}

template <Backend B>
void Checkpoints<B>::compare_ranks(const std::vector<std::string>& computed, bool only_replicated) {
  std::vector<std::size_t> shard_sizes;
  for (const auto& model : models_->all()) {
    if (model.ddp->engine().plan().sharded) shard_sizes.push_back(model.ddp->shard().state_size);
  }
  const std::string unequal = inspection_->compare_ranks(computed, shard_sizes, only_replicated);
  if (unequal.empty()) return;
  why_not_alone_ = detail::quote(unequal) + " differs among the ranks";
  snapshot_.reset();
  could_save_.reset();
}

/// Compares a few bytes of each weight tensor, and all of them only if those differ.
template <Backend B>
void Checkpoints<B>::spot_check_replicas() {
  std::uint64_t hash = 0;
  std::string sample;
  for (const detail::StateTensor& entry : contents_->entries()) {
    if (!entry.exposed || entry.is_programs || entry.sharded) continue;
    const std::size_t bytes = entry.header.bytes();
    sample.resize(std::min<std::size_t>(bytes, 64));
    detail::copy_pieces(group_, entry, (bytes - sample.size()) / 2, sample, true);
    hash = detail::mix(hash, detail::hash(sample));
  }
  std::array extremes{static_cast<std::int64_t>(hash), static_cast<std::int64_t>(~hash)};
  group_.all_reduce(extremes, ReduceOp::max, caller_);
  if (extremes[0] == ~extremes[1]) return;
  for (const auto& model : models_->all()) model.ddp->check_replicas(caller_.where);
}

/// Returns whether all that was saved is known to be finite, or is meant not to be.
template <Backend B>
bool Checkpoints<B>::write(detail::Saver<B>& saver, std::size_t keep, const StepRange& good, bool in_background) {
  require_ready("save");
  models_->require_between_steps("save");
  wait();
  for (const auto& model : models_->all()) model.ddp->settle();
  if (accumulates() && group_.is_main()) {
    detail::warn("a model has gradients that its step has yet to apply. The checkpoint after ",
                 detail::counted(steps(), "step"), " lacks them, and so will a run that resumes from it.");
  }
  group_.synchronize();
  // Reading all of the weights would double the pause, so in the background only what is written is looked at.
  const bool finite = in_background || inspection_->check_finite(steps());  // While each rank has its own buffers.
  for (const auto& model : models_->all()) {
    model.ddp->sync_buffers(caller_.where);
    if (!in_background) model.ddp->check_replicas(caller_.where);
  }
  if (in_background) spot_check_replicas();
  group_.synchronize();
  std::vector<std::string> computed = compute(false);
  compare_ranks(computed, false);
  typename detail::Saver<B>::Request request{header(steps()), std::move(computed), {keep, !finite, good}, {}};
  if (!in_background) return saver.save(std::move(request));
  request.check = [this, steps = steps()](const detail::NonFiniteKinds& kinds) {
    return inspection_->judge(kinds, steps);
  };
  saver.begin(std::move(request));
  return false;
}

}  // namespace accel
