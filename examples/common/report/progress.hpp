/// @file
/// One line of progress: a bar that is redrawn in place on a terminal, and an occasional plain line in a log.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace seq2seq {

struct Standing {
  std::size_t steps, last_step;
  double loss, speed, seconds;
  std::size_t first_step = 0;    ///< Where the seconds began.
  const char* unit = "samples";  ///< Of which `speed` is the number in a second.
};

/// Gives the text to print, so that it needs neither a clock nor a terminal.
class Progress {
 public:
  /// `columns` is the terminal's width, or 0 for a log.
  explicit Progress(int columns) : columns_(columns) {}

  /// Empty if it is too soon to say anything new.
  [[nodiscard]] std::string update(const Standing& standing);

  /// `text` as a whole line, in place of the bar.
  [[nodiscard]] std::string line(std::string_view text);

 private:
  int columns_;
  bool bar_shown_ = false;
  double next_update_ = 0;
};

}  // namespace seq2seq
