/// @file
/// The bodies of Checkpoints that start a run.
#pragma once

#include <accel/detail/base/lines.hpp>
#include <accel/detail/checkpoint/archive.hpp>
#include <accel/detail/checkpoint/base_weights.hpp>
#include <accel/detail/checkpoint/companions.hpp>
#include <accel/detail/checkpoint/inspection.hpp>
#include <accel/detail/checkpoint/models.hpp>
#include <accel/detail/checkpoint/sampler_record.hpp>
#include <accel/detail/checkpoint/saver.hpp>
#include <accel/train/checkpoints.hpp>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace accel {

template <Backend B>
std::size_t Checkpoints<B>::resume(const DistributedSampler& sampler) {
  return start(&sampler, false);
}

template <Backend B>
std::size_t Checkpoints<B>::resume_with_new(DistributedSampler& sampler) {
  const std::size_t first = start(&sampler, true);
  sampler = sampler_.value_or(sampler);
  return first;
}

template <Backend B>
std::size_t Checkpoints<B>::resume() {
  return start(nullptr, false);
}

template <Backend B>
std::size_t Checkpoints<B>::start(const DistributedSampler* sampler, bool may_be_new) {
  detail::require(!contents_->sealed(), "resume() was called twice. Call it once, before the first step.");
  models_->require_added_are_fresh();
  models_->require_claims_added();
  models_->follow_modules();
  for (const detail::StateTensor& entry : contents_->entries()) {
    detail::require(!entry.exposed || !models_->all().empty(), detail::quote(entry.header.name),
                    " changes only in an update, but ",
                    "these Checkpoints hold no DataParallel that could tell when that is. Leave out only_in_update.");
  }
  sampler_may_be_new_ = may_be_new;
  if (sampler != nullptr) sampler_ = *sampler;
  settings_ = models_->settings();
  if (sampler != nullptr && models_->is_reproducible()) {
    settings_ += detail::cat("\nreproducible micro-batches of ", sampler->options().micro_batch);
    if (const std::size_t tokens = sampler->budget().pass_tokens)
      settings_ += detail::cat(" samples and ", tokens, " tokens");
  }
  settings_ += models_->own_settings();
  group_.synchronize();
  contents_->add_checksums([this](const detail::StateTensor& weights) {
    return detail::checksum_tensor(group_, weights, !options_.frozen_weights, caller_);
  });
  detail::require_same(
      group_, "the checkpoints",
      detail::cat("every ", options_.every, "\nstop_on_signals ", options_.stop_on_signals, "\nfrozen_weights ",
                  options_.frozen_weights, "\nsave_on_failure ", options_.save_on_failure, "\nbackground ",
                  options_.background, "\nby_rank ", options_.by_rank, '\n', may_be_new ? "resume_with_new\n" : "",
                  sampler_ ? detail::describe_order(*sampler_) : "", contents_->seal()),
      caller_);
  caller_.owner = group_.executor().context().new_owner(detail::Owner::Kind::checkpoints);
  saver_->set_caller(caller_);
  const detail::Job& job = group_.executor().job();
  const bool saves_by_itself = options_.every > 0 || options_.stop_on_signals;
  if (saves_by_itself || options_.by_rank) saver_->claim();
  may_write_ = saves_by_itself || job.entry().may_restart;
  companions_ = std::make_unique<detail::Companions>(group_.executor().streams().checkpoints(), job, saves_by_itself);
  if (options_.by_rank) saver_->write_by_rank();
  if (options_.background) saver_->reserve(options_.frozen_weights);
  group_.synchronize();
  inspection_ = std::make_unique<detail::Inspection<B>>(group_, *contents_, caller_);
  restore_newest();
  models_->end_step();
  resumed_at_ = steps_;
  prepare_to_survive();
  resumed_ = true;
  return steps_;
}

template <Backend B>
void Checkpoints<B>::restore_newest() {
  detail::Archive<B> archive(group_, *folder_, caller_);
  auto found = archive.find();
  if (!found && group_.is_main() && group_.executor().job().entry().restarted) {
    detail::notice("resuming after 0 steps: no host of the job has a checkpoint in ", folder_->name(), '.');
  }
  if (!found) return;
  const detail::Header& saved = found->header;
  const detail::SamplerRecord record(saved.sampler, saved.steps, found->file);
  if (sampler_ && sampler_may_be_new_) {
    sampler_->set_origin(record.origin_for(*sampler_));
  } else {
    record.require_same_as(sampler_ ? detail::describe_order(*sampler_) : "");
  }
  const DataParallel<B>* const ddp = models_->main();
  detail::require(ddp == nullptr || ddp->engine().is_fresh(), found->file, " would replace weights that have ",
                  "been trained or resumed already. Resume once, and keep a best model with save_to().");
  archive.load(*found, *contents_);
  contents_->load_absent(saved);
  steps_ = saved.steps;
  models_->restored(steps_);
  saved_at_ = moment();
  good_ = inspection_->check_loaded(found->file) ? StepRange{steps_, steps_ + 1} : StepRange{0, steps_};
  if (!group_.is_main()) return;
  detail::notice("resuming after ", detail::counted(steps_, "step"), " from ", found->file, '.');
  if (sampler_ && steps_ > 0 && sampler_->origin().step == steps_) {
    detail::notice("the new sampler begins at sample ", sampler_->origin().position, " of epoch ",
                   sampler_->origin().epoch, '.');
  }
  constexpr std::string_view own = detail::Models<B>::first_setting;  // Older files lack these.
  const std::size_t known = saved.settings.find(own) == std::string::npos ? settings_.find(own) : settings_.size();
  for (const auto& [was, is] : detail::different_lines(saved.settings, std::string_view(settings_).substr(0, known))) {
    detail::warn("the run had ", was, ", and now has ", is, '.');
  }
}

}  // namespace accel
