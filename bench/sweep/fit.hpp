/// @file
/// Fits time = latency + bytes / bandwidth to a sweep.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <vector>

namespace bench {

struct Sample {
  double bytes;
  double seconds;
};

struct Fit {
  double latency;    ///< Seconds.
  double bandwidth;  ///< Bytes a second.

  /// The size at which latency is a tenth of a call's time. Larger buckets gain little and overlap less.
  [[nodiscard]] std::size_t bucket_bytes() const {
    return static_cast<std::size_t>(std::ceil(9 * latency * bandwidth));
  }
};

/// Least squares of the relative errors, or the largest size would decide alone. Nothing if the sweep cannot tell the
/// two terms apart: each must be most of the time at one end.
inline std::optional<Fit> fit(const std::vector<Sample>& samples) {
  double uu = 0;
  double uv = 0;
  double vv = 0;
  double u_sum = 0;
  double v_sum = 0;
  for (const auto& [bytes, seconds] : samples) {
    const double u = 1 / seconds;
    const double v = bytes / seconds;
    uu += u * u;
    uv += u * v;
    vv += v * v;
    u_sum += u;
    v_sum += v;
  }
  const double determinant = uu * vv - uv * uv;
  if (samples.size() < 3 || !(determinant > 0)) return std::nullopt;
  const Fit line{(u_sum * vv - v_sum * uv) / determinant, determinant / (v_sum * uu - u_sum * uv)};
  const double crossover = line.latency * line.bandwidth;
  const auto [least, most] = std::ranges::minmax(samples, {}, &Sample::bytes);
  if (line.latency > 0 && least.bytes < crossover && crossover < most.bytes) return line;
  return std::nullopt;
}

}  // namespace bench
