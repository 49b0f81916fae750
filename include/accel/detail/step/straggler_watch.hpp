/// @file
/// Finds ranks that keep the others waiting. All ranks take equally long over a step, so such a rank is one that waits
/// for communication much less than most. It must do so in several windows of steps in a row, which an evaluation, a
/// checkpoint or a long batch does not.
#pragma once

#include <accel/detail/base/text.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace accel::detail {

struct Stragglers {
  std::vector<int> ranks;
  double delay = 0;  ///< The seconds that they add to a step.
  double step = 0;

  /// What follows the names of `count` of them.
  [[nodiscard]] std::string describe(std::size_t count) const {
    const auto ms = [](double seconds) { return std::round(seconds * 1e4) / 10; };
    return cat(count == 1 ? " keeps" : " keep", " the others waiting for ", ms(delay), " ms of each step's ", ms(step),
               " ms. Look at the host, the loader and the lengths of the samples.");
  }
};

class StragglerWatch {
 public:
  explicit StragglerWatch(std::size_t ranks) : before_(ranks), sorted_(ranks), late_windows_(ranks) {}

  /// `waited` has each rank's seconds of waiting so far. It allocates only when it has found some.
  std::optional<Stragglers> add_step(std::span<const double> waited, double time) {
    if (began_ && (++steps_ < window_steps || time < *began_ + window_seconds)) return std::nullopt;
    std::optional<Stragglers> found = began_ ? judge(waited, time - *began_) : std::nullopt;
    std::copy(waited.begin(), waited.end(), before_.begin());
    began_ = time;
    steps_ = 0;
    return found;
  }

 private:
  static constexpr int window_steps = 8;
  static constexpr double window_seconds = 0.25;
  static constexpr int windows = 4;
  static constexpr double least_share = 0.2;  // Of a step.
  static constexpr double least_delay = 1e-3;

  std::optional<Stragglers> judge(std::span<const double> waited, double seconds) {
    for (std::size_t rank = 0; rank < waited.size(); ++rank) sorted_[rank] = waited[rank] - before_[rank];
    double* const middle = sorted_.data() + sorted_.size() / 2;
    std::nth_element(sorted_.data(), middle, sorted_.data() + sorted_.size());
    Stragglers found{.ranks = {}, .step = seconds / steps_};
    for (std::size_t rank = 0; rank < waited.size(); ++rank) {
      const double delay = (*middle - (waited[rank] - before_[rank])) / steps_;
      late_windows_[rank] = delay >= std::max(least_share * found.step, least_delay) ? late_windows_[rank] + 1 : 0;
      if (late_windows_[rank] != windows) continue;
      found.ranks.push_back(static_cast<int>(rank));
      found.delay = std::max(found.delay, std::min(delay, found.step));
    }
    return found.ranks.empty() ? std::nullopt : std::optional(found);
  }

  std::vector<double> before_;
  std::vector<double> sorted_;
  std::vector<int> late_windows_;
  std::optional<double> began_;
  int steps_ = 0;
};

}  // namespace accel::detail
