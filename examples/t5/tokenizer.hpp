/// @file
/// T5's tokenizer: SentencePiece, and the tokens that Transformers adds to it, such as `<extra_id_0>`.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "data/tokens.hpp"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace seq2seq::t5 {

/// The bytes of a model's small files, by name.
using Files = std::map<std::string, std::string>;

class Tokenizer {
 public:
  /// `model` is the bytes of spiece.model. `folder` is for messages.
  Tokenizer(const std::string& folder, std::string_view model, const Files& files);

  [[nodiscard]] bool has_unknown(std::span<const int> tokens) const;

  /// Without an end mark.
  [[nodiscard]] Tokens encode(std::string_view text) const;
  /// Leaves out special tokens.
  [[nodiscard]] std::string decode(std::span<const int> tokens) const;

 private:
  void add_sentinels(int count);
  void add(int token, const std::string& text, bool special);

  std::shared_ptr<sentencepiece::SentencePieceProcessor> pieces_;
  std::map<int, std::string> added_;  // These are found in a text before SentencePiece sees it.
  std::set<int> special_;
  std::string added_starts_;  // Their first bytes.
  bool cleans_up_ = false;
};

}  // namespace seq2seq::t5
