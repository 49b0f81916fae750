/// @file
/// Connects a Report to a training run.
#pragma once

#include <accel/ddp.hpp>

#include <string>
#include <string_view>
#include <vector>

#include "report/report.hpp"

namespace seq2seq {

/// Tells `report` of each step as its status settles, and keeps its history in the checkpoints.
template <class Backend>
void keep_journal(Report& report, const accel::DistributedSampler& sampler, accel::DataParallel<Backend>& ddp,
                  const accel::Optimizer<Backend>& optimizer, accel::Checkpoints<Backend>& checkpoints) {
  ddp.on_status([&](const accel::StepStatus& status) {
    const auto step = sampler.step(status.step);
    report.step({step.global_size(), step.global_tokens(), status.loss, status.norm, status.scale,
                 optimizer.learning_rate(status.updates), status.verdict != accel::Verdict::update});
  });
  checkpoints.add_replicated(
      "history", [&] { return report.history(); }, [&](std::string_view history) { report.resume(history); });
}

/// Gives all ranks what the main one has added to `kept`, since any of them may have to save it.
void share_kept(auto& group, Report& report) {
  const std::vector<char> history = group.gather(report.history())[0];
  report.resume({history.data(), history.size()});
}

}  // namespace seq2seq
