/// @file
/// What the table and the JSON file both show, beyond a row's own figures.
#pragma once

#include "fit.hpp"
#include "sweep.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

namespace bench {

inline const char* type_name(const Row& row) { return type_names[static_cast<std::size_t>(row.request.type)]; }

/// nccl-tests gives sendrecv a reduction's name too.
inline const char* op_name(const Row& row) {
  const bool named = traits_of(row.request.collective).reduces || row.request.collective == Collective::sendrecv;
  return named ? op_names[static_cast<std::size_t>(row.request.op)] : "none";
}

inline int root_of(const Row& row) { return traits_of(row.request.collective).has_root ? row.request.root : -1; }

inline std::string local_time() {
  const std::time_t time = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  (void)std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", ::localtime_r(&time, &parts));
  return text.data();
}

inline std::vector<double> in_microseconds(std::vector<double> seconds) {
  for (double& time : seconds) time *= 1e6;
  return seconds;
}

/// In microseconds. An iteration takes as long as its slowest rank.
class IterationStats {
 public:
  IterationStats(const Timing& timing, long skipped) : times_(in_microseconds(timing.by_rank_and_iteration[0])) {
    for (const auto& of_rank : timing.by_rank_and_iteration) {
      for (std::size_t i = 0; i < times_.size(); ++i) times_[i] = std::max(times_[i], of_rank[i] * 1e6);
    }
    sorted_.assign(times_.begin() + skipped, times_.end());
    std::sort(sorted_.begin(), sorted_.end());
  }

  [[nodiscard]] const std::vector<double>& times() const noexcept { return times_; }
  [[nodiscard]] double least() const { return sorted_.front(); }
  [[nodiscard]] double most() const { return sorted_.back(); }
  [[nodiscard]] double median() const { return sorted_[sorted_.size() / 2]; }
  [[nodiscard]] double percentile(std::size_t percent) const {
    return sorted_[divide_up(sorted_.size() * percent, 100) - 1];
  }
  [[nodiscard]] double mean() const { return std::accumulate(sorted_.begin(), sorted_.end(), 0.0) / count(); }
  [[nodiscard]] double variation_percent() const { return mean() > 0 ? 100 * deviation() / mean() : 0; }

  [[nodiscard]] double deviation() const {
    const double centre = mean();
    double squares = 0;
    for (const double time : sorted_) squares += (time - centre) * (time - centre);
    return std::sqrt(squares / count());
  }

 private:
  [[nodiscard]] double count() const { return static_cast<double>(sorted_.size()); }

  std::vector<double> times_;
  std::vector<double> sorted_;
};

struct Summary {
  SweepVerdict verdict;
  double mean_bus_bandwidth;
  std::optional<Fit> line;
  std::array<double, 3> memory;  ///< The most bytes that a rank took for the start, its buffers and the calls.
};

}  // namespace bench
