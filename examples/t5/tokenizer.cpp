#include "tokenizer.hpp"

#include <sentencepiece_processor.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "data/text.hpp"

namespace seq2seq::t5 {

using Json = nlohmann::json;

Tokenizer::Tokenizer(const std::string& folder, std::string_view model, const Files& files)
    : pieces_(std::make_shared<sentencepiece::SentencePieceProcessor>()) {
  if (!pieces_->LoadFromSerializedProto({model.data(), model.size()}).ok()) {
    throw std::runtime_error(folder + "/spiece.model is not a SentencePiece model. Download it again.");
  }
  for (const int token : {pieces_->pad_id(), pieces_->eos_id(), pieces_->unk_id()}) {
    if (token >= 0) add(token, pieces_->IdToPiece(token), true);
  }
  const auto read = [&](const std::string& name, const auto& take) {
    try {
      take(files.contains(name) ? Json::parse(files.at(name)) : Json::object());
    } catch (const std::exception& fault) {
      throw std::runtime_error(folder + "/" + name + " is not a tokenizer's file (" + fault.what() + ").");
    }
  };
  // Each version of Transformers lists added tokens in another of these files.
  read("tokenizer_config.json", [&](const Json& config) {
    cleans_up_ = config.value("clean_up_tokenization_spaces", Json()) == true;
    add_sentinels(config.value("extra_ids", 100));
    const Json listed = config.value("added_tokens_decoder", Json::object());
    for (const auto& [id, entry] : listed.items())
      add(std::stoi(id), entry.at("content"), entry.value("special", false));
  });
  read("added_tokens.json", [&](const Json& listed) {
    for (const auto& [text, id] : listed.items()) add(id, text, false);
  });
  read("tokenizer.json", [&](const Json& whole) {
    for (const Json& entry : whole.value("added_tokens", Json::array()))
      add(entry.at("id"), entry.at("content"), entry.value("special", false));
  });
}

void Tokenizer::add_sentinels(int count) {
  if (count > 100'000) throw std::length_error("extra_ids is above 100,000");
  for (int i = 0; i < count; ++i)
    add(pieces_->GetPieceSize() + count - 1 - i, "<extra_id_" + std::to_string(i) + ">", true);
}

void Tokenizer::add(int token, const std::string& text, bool special) {
  if (token < 0 || token > 1'000'000 || text.empty())
    throw std::range_error("it has no valid token " + std::to_string(token));
  added_[token] = text;
  if (special) special_.insert(token);
  if (added_starts_.find(text[0]) == std::string::npos) added_starts_ += text[0];
}

bool Tokenizer::has_unknown(std::span<const int> tokens) const {
  return std::ranges::count(tokens, pieces_->unk_id()) > 0;
}

Tokens Tokenizer::encode(std::string_view text) const {
  Tokens tokens;
  const auto take_plain = [&](std::size_t size) {
    const std::string plain(text.substr(0, size));
    for (const int token : pieces_->EncodeAsIds(plain)) tokens.push_back(token);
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
