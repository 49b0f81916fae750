/// @file
/// Connects a Report to a training run.
#pragma once

#include <accel/ddp.hpp>

#include <string>
#include <string_view>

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
  checkpoints.add_bytes(
      "history", [&] { return ddp.group().is_main() ? report.history() : std::string(); },
      [&](std::string_view history) { report.resume(history); });
}

}  // namespace seq2seq
