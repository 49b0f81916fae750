/// @file
/// The bodies of Checkpoints, but for those that resume and that save.
#pragma once

#include <accel/detail/checkpoint/models.hpp>
#include <accel/detail/checkpoint/per_rank.hpp>
#include <accel/detail/checkpoint/resume-inl.hpp>
#include <accel/detail/checkpoint/save-inl.hpp>
#include <accel/detail/checkpoint/saver.hpp>
#include <accel/detail/checkpoint/stop_poll.hpp>
#include <accel/detail/checkpoint/survival-inl.hpp>
#include <accel/train/checkpoints.hpp>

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
void Checkpoints<B>::add_foreign(const std::function<detail::State(detail::ModuleAdapter&)>& list) {
  contents_->add(models_->add_foreign(list));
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
  detail::StateTensor tensor{.header = {name, {}}, .on_host = true};
  tensor.save = std::move(save);
  tensor.load = [load = std::move(load)](const detail::TensorHeader& /*saved*/, std::string_view bytes) {
    load(bytes);
  };
  return tensor;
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

}  // namespace accel
