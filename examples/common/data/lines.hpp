/// @file
/// A data file's bytes as numbered lines of clean text.
#pragma once

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace seq2seq {

struct Line {
  std::size_t number;
  std::string text;
  bool comment;  ///< It starts with `;;;`, `##` or `# `, or is such as `sep=;`.
  bool hashed;   ///< It starts with `#`, as a comment may, but a word too.
  bool damaged;  ///< It holds a control character, or a byte that the encoding lacks.
};

/// A fault in one line; `parse_corpus` adds the file's name.
struct BadLine : std::runtime_error {
  BadLine(std::size_t number, const std::string& cause)
      : runtime_error("line " + std::to_string(number) + ": " + cause) {}
};

/// Every line, whether it ends in LF, CRLF or CR.
std::vector<Line> lines_of(std::string_view bytes, const std::optional<std::string>& encoding);

}  // namespace seq2seq
