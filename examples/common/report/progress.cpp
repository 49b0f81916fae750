#include "report/progress.hpp"

#include <algorithm>
#include <utility>

#include "report/format.hpp"

namespace seq2seq {
namespace {

constexpr double seconds_between_bars = 0.1, seconds_between_lines = 10;
constexpr std::size_t widest_bar = 40;
constexpr std::string_view erase_line = "\r\x1B[K";

std::string figures(const Standing& now) {
  const auto left = static_cast<long>(now.seconds / static_cast<double>(now.steps - now.first_step) *
                                      static_cast<double>(now.last_step - now.steps));
  return formatted("step %zu/%zu  loss %.3f  %.0f %s/s  %ld:%02ld left", now.steps, now.last_step, now.loss, now.speed,
                   now.unit, left / 60, left % 60);
}

}  // namespace

std::string Progress::update(const Standing& standing) {
  const bool last = standing.steps == standing.last_step;
  if (standing.seconds < next_update_ && !last) return "";
  next_update_ = standing.seconds + (columns_ > 0 ? seconds_between_bars : seconds_between_lines);
  std::string text = figures(standing);
  if (columns_ == 0) return text + "\n";

  const auto room = static_cast<std::size_t>(columns_ - 1);  // A line that wraps cannot be redrawn.
  text.resize(std::min(text.size(), room));
  std::string bar;
  if (room >= text.size() + 10) {
    const std::size_t width = std::min(room - text.size() - 2, widest_bar);
    for (std::size_t i = 0; i < width; ++i) bar += i < width * standing.steps / standing.last_step ? "█" : "░";
    bar += "  ";
  }
  bar_shown_ = !last;
  return std::string(erase_line) + bar + text + (last ? "\n" : "");
}

std::string Progress::line(std::string_view text) {
  return std::string(std::exchange(bar_shown_, false) ? erase_line : "").append(text) + "\n";
}

}  // namespace seq2seq
