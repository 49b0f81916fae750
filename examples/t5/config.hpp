/// @file
/// What a T5's config.json says, with the defaults of Transformers.
#pragma once

#include <string>
#include <string_view>

namespace seq2seq::t5 {

struct Config {
  int vocabulary = 32128;
  int width = 512, hidden = 2048, heads = 8, head_size = 64;
  int encoder_layers = 6, decoder_layers = 6;
  int buckets = 32, max_distance = 128;  ///< Of the relative position bias.
  float dropout = 0.1F, epsilon = 1e-6F;
  bool gated = false;         ///< A gated GELU, as in Flan-T5, in place of the ReLU.
  bool tied = true;           ///< The output layer is the embedding.
  bool scales_output = true;  ///< The decoder's output is divided by the root of the width.
  int start_token = 0, end_token = 1;
};

/// `name` is for messages. Throws for another architecture.
Config parse_config(const std::string& name, std::string_view text);

}  // namespace seq2seq::t5
