#include "report/loss_picture.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "report/format.hpp"

namespace seq2seq {
namespace {

constexpr double left = 70, right = 770, top = 50, bottom = 390;

struct Point {
  double step, log_loss;
};

/// At most `count` points, each the mean of a run of steps.
std::vector<Point> averaged(std::span<const float> losses, std::size_t count) {
  const std::size_t run = (losses.size() + count - 1) / count;
  std::vector<Point> points;
  for (std::size_t first = 0; first < losses.size(); first += run) {
    double steps = 0, sum = 0, terms = 0;
    for (std::size_t i = first; i < std::min(first + run, losses.size()); ++i) {
      if (!std::isfinite(losses[i]) || losses[i] <= 0) continue;
      steps += static_cast<double>(i + 1);
      sum += static_cast<double>(losses[i]);
      ++terms;
    }
    if (terms > 0) points.push_back({steps / terms, std::log10(sum / terms)});
  }
  return points;
}

/// The series ..., 0.5, 1, 2, 5, 10, ... in which 1 has the index 0.
double round_number(int index) {
  const double decade = std::floor(index / 3.0), place = index - 3 * decade;
  return (1 + place * place) * std::pow(10, decade);
}

int index_at_least(double value) {
  int index = 3 * static_cast<int>(std::floor(std::log10(value)));
  while (round_number(index) < value) ++index;
  return index;
}

std::string label(double x, double y, const char* anchor, const std::string& text) {
  return formatted(R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y, anchor, text.c_str()) + "\n";
}

std::string grid_line(double x1, double y1, double x2, double y2) {
  return formatted(R"(<path d="M%.1f %.1fL%.1f %.1f" stroke="#e2e2e2"/>)", x1, y1, x2, y2) + "\n";
}

std::string plot(std::span<const float> losses, const std::vector<Point>& fine) {
  const auto [least, most] = std::ranges::minmax(fine, {}, &Point::log_loss);
  const int lowest = index_at_least(std::pow(10, least.log_loss)) - 1,
            highest = index_at_least(std::pow(10, most.log_loss));
  const double low = std::log10(round_number(lowest)), high = std::log10(round_number(highest));
  const auto steps = static_cast<double>(losses.size());
  const auto x_of = [&](double step) { return left + (right - left) * step / steps; };
  const auto y_of = [&](double log_loss) { return bottom - (bottom - top) * (log_loss - low) / (high - low); };

  std::string svg;
  for (int index = lowest; index <= highest; ++index) {
    if (highest - lowest > 15 && index % 3 != 0) continue;
    const double y = y_of(std::log10(round_number(index)));
    svg += grid_line(left, y, right, y) + label(left - 8, y + 4, "end", formatted("%g", round_number(index)));
  }
  const auto spacing = static_cast<std::size_t>(std::lround(round_number(index_at_least(std::max(steps / 8, 1.0)))));
  for (std::size_t step = 0; step <= losses.size(); step += spacing) {
    const double x = x_of(static_cast<double>(step));
    svg += grid_line(x, top, x, bottom) + label(x, bottom + 20, "middle", std::to_string(step));
  }
  const auto curve = [&](const std::vector<Point>& points, const char* style) {
    svg += formatted(R"(<polyline fill="none" stroke-linecap="round" stroke-linejoin="round" %s points=")", style);
    for (const Point& point : points) svg += formatted("%.1f,%.1f ", x_of(point.step), y_of(point.log_loss));
    if (points.size() == 1) svg += formatted("%.1f,%.1f", x_of(points[0].step) - 2, y_of(points[0].log_loss));
    svg += "\"/>\n";
  };
  curve(fine, R"(stroke="#a9c6e8")");
  curve(averaged(losses, 150), R"(stroke="#1f5fa8" stroke-width="2")");
  return svg;
}

}  // namespace

std::string loss_picture(std::span<const float> losses) {
  const std::vector<Point> fine = averaged(losses, 2000);
  constexpr double middle = (left + right) / 2;
  return R"(<svg xmlns="http://www.w3.org/2000/svg" width="800" height="450" viewBox="0 0 800 450")"
         R"( font-family="sans-serif" font-size="13" fill="#333"><rect width="800" height="450" fill="white"/>)"
         "\n" +
         label(middle, 28, "middle", "Training loss (nats per token, logarithmic)") +
         label(middle, bottom + 44, "middle", "step") +
         (fine.empty() ? label(middle, (top + bottom) / 2, "middle", "no step has a finite loss")
                       : plot(losses, fine)) +
         "</svg>\n";
}

}  // namespace seq2seq
