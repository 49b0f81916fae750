/// @file
/// The bodies of Checkpoints by which a rank saves alone when the job has lost another.
#pragma once

#include <accel/detail/checkpoint/companions.hpp>
#include <accel/detail/checkpoint/inspection.hpp>
#include <accel/detail/checkpoint/sampler_record.hpp>
#include <accel/detail/checkpoint/saver.hpp>
#include <accel/detail/checkpoint/step_snapshot.hpp>
#include <accel/detail/checkpoint/stop_poll.hpp>
#include <accel/train/checkpoints.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace accel {

template <Backend B>
Checkpoints<B>::~Checkpoints() {
  const detail::Job& job = group_.executor().job();
  if (job.is_forked_copy()) return;
  saver_->abandon();
  if (job.failure() == nullptr) return;
  try {
    if (follows_steps_ && job.failure()->lost_a_rank()) save_alone();
  } catch (const std::exception& error) {
    const std::string_view why = detail::message_of(error);
    if (snapshot_ != nullptr || job.tells_of_failure()) {  // Otherwise all ranks have that reason.
      detail::warn(group_.who(), " cannot save the steps since the last checkpoint: ", why,
                   why.ends_with('.') ? "" : ".", " A restart falls back to the newest checkpoint.");
    }
  }
  if (poll_ && poll_->has_had_signal()) job.entry().has_had_signal = true;
}

template <Backend B>
void Checkpoints<B>::prepare_to_survive() {
  if (!options_.save_on_failure || group_.executor().job().world().size == 1) return;
  why_not_alone_ = detail::why_not_alone(*contents_, group_.size());
  if (!why_not_alone_.empty()) {
    if (!group_.is_main() || options_.every > 0 || !group_.executor().job().entry().may_restart) return;
    return detail::warn("a lost rank would cost all steps since the last save(), because ", why_not_alone_,
                        ". Set `every`.");
  }
  snapshot_ = std::make_unique<detail::StepSnapshot<B>>(group_, *contents_, *models_);
  if (models_->main() == nullptr || models_->has_added() || snapshot_->has_own_state()) return;
  // Then the step is whole with its update, even if the program's next collective fails before `after`.
  step_watcher_ = std::make_shared<std::function<void()>>([this] {
    if (follows_steps_ && snapshot_ && steps() == steps_ + 1) snapshot_->take(steps());
  });
  models_->main()->engine().watch_steps(step_watcher_);
}

template <Backend B>
void Checkpoints<B>::note_finished_step() {
  group_.executor().job().entry().note_steps(steps_);
  companions_->note_use();
  if (!options_.save_on_failure || !may_write_) return;
  const bool is_first = !std::exchange(follows_steps_, true);
  if (!snapshot_) return;
  snapshot_->take(steps_);
  if (!is_first) return;
  could_save_ = std::make_unique<detail::Counted>(group_.executor().job().entry().could_save);
  if (!snapshot_->has_own_state()) return;
  group_.synchronize();
  compare_ranks(compute(true), true);
}

template <Backend B>
void Checkpoints<B>::save_alone() {
  detail::Job& job = group_.executor().job();
  detail::require(models_->are_alive(), "a model or an optimizer was destroyed before the Checkpoints");
  if (companions_->any()) {
    snapshot_.reset();
    why_not_alone_ = "the program uses several Checkpoints, which could then be at different steps";
  }
  if (!snapshot_ && saved_at_ == moment() && !options_.background) return;
  detail::require(snapshot_ != nullptr, why_not_alone_);
  const detail::Counted saving(job.entry().saving);
  group_.executor().streams().alone([&] {
    typename detail::StepSnapshot<B>::Restored restored = snapshot_->restore();
    if (restored.steps == 0) return;
    // Buffers differ by rank, so rank 0 has the first chance: its are the ones that checkpoints hold.
    if (!group_.is_main() && models_->have_buffers()) detail::sleep_for(0.1);
    const auto check = [&](const detail::NonFiniteKinds& mine) {
      detail::NonFiniteKinds by_rank(static_cast<std::size_t>(group_.rank()));
      by_rank.push_back(mine[0]);
      return inspection_->judge(by_rank, restored.steps);
    };
    // No other rank has confirmed these weights, so the last checkpoint that all made together stays too.
    const StepRange good{good_[0], saved_at_ ? (*saved_at_)[0] + 1 : good_[1]};
    // A program that decides by itself when to save may want each of those files.
    const std::size_t keep = options_.every > 0 || options_.stop_on_signals ? options_.keep : SIZE_MAX;
    if (saver_->save_alone({header(restored.steps), std::move(restored.computed), {keep, true, good}, check})) {
      job.entry().has_advanced = true;
      detail::notice(group_.who(), " has saved the ", detail::counted(restored.steps, "step"), " made so far, in ",
                     detail::quote(folder_->path_of(restored.steps)), '.');
    }
    job.entry().has_saved = true;
  });
}

}  // namespace accel
