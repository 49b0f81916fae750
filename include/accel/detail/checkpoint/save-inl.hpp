/// @file
/// The bodies of Checkpoints by which all ranks save together.
#pragma once

#include <accel/detail/checkpoint/companions.hpp>
#include <accel/detail/checkpoint/inspection.hpp>
#include <accel/detail/checkpoint/sampler_record.hpp>
#include <accel/detail/checkpoint/saver.hpp>
#include <accel/detail/checkpoint/step_snapshot.hpp>
#include <accel/train/checkpoints.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace accel {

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
    detail::copy_memory(group_, entry, (bytes - sample.size()) / 2, sample, true);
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
  models_->follow_modules();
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
