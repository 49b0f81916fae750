#include "tokenizer.hpp"

#include <sentencepiece_processor.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "data/text.hpp"

namespace seq2seq::t5 {

Tokenizer::Tokenizer(const std::string& folder, std::string_view model, std::string_view config)
    : pieces_(std::make_shared<sentencepiece::SentencePieceProcessor>()) {
  if (!pieces_->LoadFromSerializedProto({model.data(), model.size()}).ok()) {
    throw std::runtime_error(folder + "/spiece.model is not a SentencePiece model. Download it again.");
  }
  try {
    add_tokens(config);
  } catch (const std::exception& fault) {
    throw std::runtime_error(folder + "/tokenizer_config.json is not a tokenizer's config (" + fault.what() + ").");
  }
}

void Tokenizer::add_tokens(std::string_view config) {
  const auto settings = nlohmann::json::parse(config);
  cleans_up_ = settings.value("clean_up_tokenization_spaces", nlohmann::json()) == true;
  for (const int token : {pieces_->pad_id(), pieces_->eos_id(), pieces_->unk_id()}) {
    if (token >= 0) added_[token] = pieces_->IdToPiece(token);
  }
  const int sentinels = settings.value("extra_ids", 100);
  if (sentinels > 100'000) throw std::length_error("extra_ids is above 100,000");
  for (int i = 0; i < sentinels; ++i) {
    added_[pieces_->GetPieceSize() + sentinels - 1 - i] = "<extra_id_" + std::to_string(i) + ">";
  }
  for (const auto& [token, text] : added_) special_.insert(token);

  const auto listed = settings.value("added_tokens_decoder", nlohmann::json::object());
  for (const auto& [number, entry] : listed.items()) {
    const int token = std::stoi(number);
    added_[token] = entry.at("content").get<std::string>();
    if (token < 0 || token > 1'000'000 || added_[token].empty())
      throw std::range_error("it has no valid token " + number);
    if (entry.value("special", false)) special_.insert(token);
  }
  for (const auto& [token, text] : added_) {
    if (added_starts_.find(text[0]) == std::string::npos) added_starts_ += text[0];
  }
}

bool Tokenizer::has_unknown(std::span<const int> tokens) const {
  return std::ranges::count(tokens, pieces_->unk_id()) > 0;
}

Tokens Tokenizer::encode(std::string_view text) const {
  Tokens tokens;
  const auto take_plain = [&](std::size_t size) {
    for (const int token : pieces_->EncodeAsIds({text.data(), size})) tokens.push_back(token);
    text.remove_prefix(size);
  };
  for (std::size_t at = 0; (at = text.find_first_of(added_starts_, at)) != std::string_view::npos;) {
    const auto matched = [&](const auto& added) {
      return text.substr(at).starts_with(added.second) ? added.second.size() : 0;
    };
    const auto& longest = *std::ranges::max_element(added_, {}, matched);
    if (matched(longest) == 0) {
      ++at;
      continue;
    }
    take_plain(std::exchange(at, 0));
    tokens.push_back(longest.first);
    text.remove_prefix(longest.second.size());
  }
  take_plain(text.size());
  return tokens;
}

std::string Tokenizer::decode(std::span<const int> tokens) const {
  std::string text;
  for (const int token : tokens) {
    if (special_.contains(token)) continue;
    const auto added = added_.find(token);
    if (added != added_.end() || token < pieces_->GetPieceSize()) {  // The model may have more rows than tokens.
      text += added != added_.end() ? added->second : pieces_->IdToPiece(token);
    }
  }
  text = replaced(text, "\u2581", " ");  // SentencePiece's sign for a space.
  if (text.starts_with(' ')) text.erase(0, 1);
  if (!cleans_up_) return text;
  for (const std::string_view spaced : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    text = replaced(text, spaced, split(spaced)[0]);
  }
  return text;
}

}  // namespace seq2seq::t5
