/// @file
/// The bodies of Checkpoints.
#pragma once

#include <accel/detail/base/lines.hpp>
#include <accel/detail/checkpoint/archive.hpp>
#include <accel/detail/control/stop_request.hpp>
#include <accel/detail/step/engine.hpp>
#include <accel/train/checkpoints.hpp>

#include <cstddef>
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
      archive_(std::make_unique<detail::Archive<B>>(group, options.directory, caller_)),
      contents_(std::make_unique<detail::Contents>()) {
  detail::require(options.keep > 0, "Checkpoints would keep none. Set keep to 1 or more.");
  if (options.stop_on_signals) signals_ = std::make_unique<detail::StopListener>(group.executor().job().stop_request());
}

template <Backend B>
Checkpoints<B>::Checkpoints(DataParallel<B>& ddp, const CheckpointOptions& options, Where where)
    : Checkpoints(ddp.group(), options, where) {
  ddp_ = &ddp;
  contents_->add(ddp.state());
}

template <Backend B>
Checkpoints<B>::Checkpoints(DataParallel<B>& ddp, Optimizer<B>& optimizer, const CheckpointOptions& options,
                            Where where)
    : Checkpoints(ddp, options, where) {
  optimizer.require_for(ddp);
  optimizer_ = &optimizer;
  settings_ = optimizer.settings();
  contents_->add(optimizer.state());
}

template <Backend B>
Checkpoints<B>::~Checkpoints() = default;

template <Backend B>
void Checkpoints<B>::add_whole(const std::string& name, const std::vector<std::size_t>& shape, AnyPointer data,
                               bool on_host) {
  contents_->add(detail::whole_tensor("user/" + name, shape, data, on_host));
}

template <Backend B>
void Checkpoints<B>::add(const std::string& name, LossScaler& scaler) {
  contents_->add(detail::scaler_tensor(
      "user/" + name, [&scaler] { return scaler; }, [&scaler](const LossScaler& value) { scaler = value; }));
}

template <Backend B>
void Checkpoints<B>::add_bytes(const std::string& name, std::function<std::string()> save,
                               std::function<void(std::string_view)> load) {
  detail::require(save && load, "add_bytes needs both functions for ", detail::quote(name), '.');
  contents_->add(detail::StateTensor{.header = {"user/" + name, {}}, .save = std::move(save), .load = std::move(load)});
}

template <Backend B>
void Checkpoints<B>::add_by_parameter(const std::string& name, const detail::Operand& array) {
  detail::require(ddp_ != nullptr, "add_sharded needs the shards of a DataParallel. Make the Checkpoints from it.");
  detail::require(array.count == ddp_->shard().state_size, detail::quote(name), " has ", array.count,
                  " elements. Give it shard().state_size, which is ", ddp_->shard().state_size, '.');
  detail::State state;
  detail::list_by_parameter(state, "user/" + name + '/', ddp_->engine().plan(), ddp_->shard(), {array.data, array.type},
                            array.on_host);
  contents_->add(std::move(state));
}

template <Backend B>
std::size_t Checkpoints<B>::resume(const DistributedSampler& sampler) {
  sampler_ = detail::describe_order(sampler.options());
  if (ddp_ != nullptr && ddp_->engine().plan().fixed_point()) {
    settings_ += detail::cat("\nreproducible micro-batches of ", sampler.options().micro_batch);
  }
  return resume();
}

template <Backend B>
std::size_t Checkpoints<B>::resume() {
  detail::require(!contents_->sealed(), "resume() was called twice. Call it once, before the first step.");
  detail::require_same(group_, "the checkpoints",
                       detail::cat("every ", options_.every, "\nstop_on_signals ", options_.stop_on_signals, '\n',
                                   sampler_, contents_->seal()),
                       caller_);
  caller_.owner = group_.executor().context().new_owner(detail::Owner::Kind::checkpoints);
  archive_->set_caller(caller_);
  if (options_.every > 0 || options_.stop_on_signals) archive_->claim();  // Fails now, and not hours from now.
  restore_newest();
  resumed_ = true;
  return steps_;
}

template <Backend B>
CheckpointOutcome Checkpoints<B>::after(const DistributedSampler::Step& step) {
  detail::require(!resumed_ || !sampler_.empty(),
                  "after() was given a sampler's step, but resume() was not given the sampler. Pass it.");
  const CheckpointOutcome outcome = after(step.index());
  // A stop request takes two steps to reach all ranks, so after the last step they are asked directly.
  return step.is_last() && !outcome.stopping && interrupted() ? CheckpointOutcome{true, true} : outcome;
}

template <Backend B>
CheckpointOutcome Checkpoints<B>::after(std::size_t step) {
  require_ready("after");
  const std::size_t finished = ddp_ != nullptr ? steps() : steps_ + 1;
  detail::require(step + 1 == finished, group_.who(), ": after() was told of step ", step, " at the end of ",
                  detail::counted(finished, "step"),
                  ". Number the steps from 0, and go on from what resume() returns.");
  const bool due = options_.every > 0 && finished / options_.every > steps_ / options_.every;
  steps_ = finished;
  if (ddp_ != nullptr && signalled()) ddp_->request_stop();
  const bool stopping = ddp_ != nullptr ? ddp_->stopping() : signals_ && group_.any(signalled(), caller_);
  if (due || stopping) save();
  if (stopping) (void)interrupted();
  return {due || stopping, stopping};
}

template <Backend B>
bool Checkpoints<B>::interrupted() {
  require_ready("interrupted");
  if (!group_.any(signalled(), caller_)) return false;
  if (saved_at_ != steps()) save();
  detail::Job& job = group_.executor().job();
  if (group_.is_main() && !job.stopped()) {
    detail::notice("stopped by a signal after ", detail::counted(steps(), "step"),
                   ", which are saved. The same command goes on from there.");
  }
  job.mark_stopped();
  return true;
}

template <Backend B>
void Checkpoints<B>::save() {
  write(*archive_, options_.keep);
  saved_at_ = steps();
}

template <Backend B>
void Checkpoints<B>::save_to(const std::string& directory) {
  detail::Archive<B> other(group_, directory, caller_);
  write(other, 1);
}

template <Backend B>
bool Checkpoints<B>::signalled() const noexcept {
  return signals_ && signals_->arrived();
}

template <Backend B>
std::size_t Checkpoints<B>::steps() const noexcept {
  return ddp_ != nullptr ? ddp_->engine().steps() : steps_;
}

template <Backend B>
void Checkpoints<B>::require_ready(const char* call) const {
  detail::require(resumed_, call, "() came before resume(). Resume first, or earlier work could be replaced.");
  if (ddp_ == nullptr) return;
  detail::StepEngine<B>& engine = ddp_->engine();
  engine.require_turn(!engine.is_reduced(), call);
  detail::require(
      !engine.updater().has_state || engine.updater().optimizer == optimizer_,
      "these checkpoints would lack the optimizer's state. Make them with Checkpoints(ddp, optimizer, ...).");
}

template <Backend B>
void Checkpoints<B>::write(detail::Archive<B>& archive, std::size_t keep) {
  require_ready("save");
  if (ddp_ != nullptr) {
    ddp_->sync_buffers(caller_.where);
    ddp_->check_replicas(caller_.where);
  }
  group_.synchronize();
  if (ddp_ != nullptr && ddp_->engine().plan().sharded) archive.refuse_shards(*contents_, ddp_->shard().state_size);
  archive.save({steps(), sampler_, settings_, 0, {}}, *contents_, keep);
}

template <Backend B>
void Checkpoints<B>::restore_newest() {
  auto found = archive_->find();
  if (!found) return;
  const detail::Header& saved = found->header;
  if (saved.sampler != sampler_) {
    const auto [was, is] = detail::first_different_lines(saved.sampler, sampler_);
    throw UsageError(detail::cat(found->file, " was saved with other sampler settings, so samples would be repeated ",
                                 "or lost.\n  then: ", was, "\n  now:  ", is,
                                 "\nUse the same, or another directory. Nothing was changed."));
  }
  detail::require(ddp_ == nullptr || ddp_->engine().is_fresh(), found->file, " would replace weights that have ",
                  "been trained or resumed already. Resume once, and keep a best model with save_to().");
  group_.synchronize();
  archive_->load(*found, *contents_);
  saved_at_ = steps_ = saved.steps;
  if (ddp_ != nullptr) ddp_->restored(steps_);
  if (!group_.is_main()) return;
  detail::notice("resuming after ", detail::counted(steps_, "step"), " from ", found->file, '.');
  if (saved.settings == settings_) return;
  const auto [was, is] = detail::first_different_lines(saved.settings, settings_);
  detail::warn("the run had ", was, ", and now has ", is, '.');
}

}  // namespace accel
