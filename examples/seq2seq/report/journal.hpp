/// @file
/// Tells the report of each step once it is two steps old, so that the host never waits for the device. It catches up
/// before each checkpoint, and so the log has no gap after a resume.
#pragma once

#include <accel/ddp.hpp>

#include <cstddef>
#include <string>
#include <string_view>

#include "report/report.hpp"

namespace seq2seq {

template <class Backend>
class Journal {
 public:
  Journal(Report& report, const accel::DistributedSampler& sampler, accel::DataParallel<Backend>& ddp,
          const accel::AdamW<Backend>& optimizer, accel::Checkpoints<Backend>& checkpoints)
      : report_(report), sampler_(sampler), ddp_(ddp), optimizer_(optimizer) {
    const auto save = [this] {
      catch_up(0);
      return ddp_.group().is_main() ? report_.history() : std::string();
    };
    checkpoints.add_bytes("history", save, [this](std::string_view history) { report_.resume(history); });
  }
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  void after(const accel::DistributedSampler::Step& step) {
    steps_ = step.index() + 1;
    catch_up(2);
  }

 private:
  void catch_up(std::size_t lag) {
    while (report_.steps() + lag < steps_) {
      const accel::StepStatus& status = ddp_.status(steps_ - 1 - report_.steps());
      report_.step({sampler_.step(report_.steps()).global_size(), status.loss, status.norm, status.scale,
                    optimizer_.learning_rate(status.updates), status.verdict != accel::Verdict::update});
    }
  }

  Report& report_;
  const accel::DistributedSampler& sampler_;
  accel::DataParallel<Backend>& ddp_;
  const accel::AdamW<Backend>& optimizer_;
  std::size_t steps_ = 0;
};

}  // namespace seq2seq
