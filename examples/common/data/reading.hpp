/// @file
/// How a data file is read. Checkpoints and models store it, so that a later run reads the file in the same way.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace seq2seq {

enum class Format { dictionary, pairs };

/// Counted from 1.
struct Columns {
  std::vector<std::size_t> source{};
  std::optional<std::size_t> target{};

  [[nodiscard]] bool chosen() const { return !source.empty() || target; }
};

/// What is not set is told from the file.
struct Reading {
  std::optional<Format> format{};
  std::optional<bool> arpabet{};  ///< Whether a dictionary has CMUdict's phonemes, whose case and stress are dropped.
  Columns columns{};
  std::optional<std::string> encoding{};
  std::uint64_t encoded_file = 0;  ///< The hash of the file for which `encoding` was given.
  /// The rules of runs that stored no reading. A file with tabs is pairs unless it is ARPAbet, and any other is a
  /// dictionary. No dictionary's word starts with `#`, and any cell between quotation marks loses them.
  bool original_rules = false;
};

/// How to read `bytes`: as the flags say, and otherwise as an earlier file was read. An encoding carries over only to
/// that same file.
Reading reading_for(std::string_view bytes, const Reading& flags, const std::optional<Reading>& earlier);

/// Such as " --format pairs --target-column 3".
std::string as_flags(const Reading& reading);

std::string reading_to_json(const Reading& reading);
Reading reading_from_json(std::string_view text);

}  // namespace seq2seq
