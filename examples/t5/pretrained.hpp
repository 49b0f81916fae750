/// @file
/// A model's folder, as the Hugging Face hub has it and as Transformers opens it. accel moves the weights; this is all
/// the rest.
#pragma once

#include <accel/ddp.hpp>

#include <cstdint>
#include <string>
#include <vector>

#include "config.hpp"
#include "tokenizer.hpp"

namespace seq2seq::t5 {

class Pretrained {
  std::string folder_;
  Files files_;  // First, as the members below are made from them.
  bool has_shared_ = true;

 public:
  explicit Pretrained(const std::string& folder);

  /// For `accel::load_weights`, whose report goes to `check`.
  [[nodiscard]] accel::LoadOptions load_options() const;
  void check(const accel::LoadReport& report) const;

  /// Writes all but the weights, which are float whatever they were.
  void save_files(const std::string& folder) const;

  Config config;
  Tokenizer tokenizer;
  std::uint64_t hash = 0;          ///< Of the tokenizer, the config and enough weights to tell two models apart.
  std::vector<std::string> notes;  ///< Sentences on what is not followed.
};

}  // namespace seq2seq::t5
