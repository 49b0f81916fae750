/// @file
/// Tells a Checkpoints whether its rank has others in use. Survivors would save each at its own last step, and a
/// program that resumes from several expects them to agree.
#pragma once

#include <accel/detail/control/job.hpp>

#include <algorithm>
#include <memory>
#include <vector>

namespace accel::detail {

struct CheckpointsUse {
  bool saves = false;
  bool has_stepped = false;
  bool is_retired = false;  ///< Another has been resumed since it was last used, as in a run of several phases.
};

class Companions {
 public:
  /// At `resume`. `all` are the rank's.
  Companions(std::vector<std::shared_ptr<CheckpointsUse>>& all, const Job& job, bool saves) : all_(all), job_(job) {
    for (const auto& other : all) other->is_retired = other->has_stepped;
    mine_ = all.emplace_back(std::make_shared<CheckpointsUse>(CheckpointsUse{.saves = saves}));
  }

  Companions(const Companions&) = delete;
  Companions& operator=(const Companions&) = delete;

  /// After a failure it stays listed, for those that are destroyed later.
  ~Companions() {
    if (job_.failure() == nullptr) std::erase(all_, mine_);
  }

  void note_use() noexcept { *mine_ = {.saves = true, .has_stepped = true}; }

  [[nodiscard]] bool any() const noexcept {
    return std::any_of(all_.begin(), all_.end(),
                       [this](const auto& one) { return one != mine_ && one->saves && !one->is_retired; });
  }

 private:
  std::vector<std::shared_ptr<CheckpointsUse>>& all_;
  const Job& job_;
  std::shared_ptr<CheckpointsUse> mine_;
};

}  // namespace accel::detail
