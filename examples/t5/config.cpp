#include "config.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <type_traits>

#include "data/text.hpp"
#include "report/format.hpp"

namespace seq2seq::t5 {
namespace {

using Json = nlohmann::json;

/// Leaves `value` as it is if the key is absent or null.
template <class Number>
void read(const Json& json, const char* key, Number& value, double least, double most) {
  const Json found = json.value(key, Json());
  if (found.is_null()) return;
  const double number = found.is_number() ? found.get<double>() : NAN;
  const bool in_range = number >= least && number <= most;
  if (!in_range || (std::is_integral_v<Number> && number != std::floor(number))) {
    throw std::invalid_argument(formatted("%s is %s, and must be a %snumber from %.10g to %.10g.", key,
                                          excerpt(found.dump()).c_str(), std::is_integral_v<Number> ? "whole " : "",
                                          least, most));
  }
  value = static_cast<Number>(number);
}

void require_t5(const Json& json) {
  const Json type = json.value("model_type", Json()), classes = json.value("architectures", Json::array());
  if (type != "t5") {
    throw std::invalid_argument((type.is_string() ? "its model_type is " + excerpt(type.get<std::string>())
                                                  : std::string("it has no model_type")) +
                                ", and this program reads only `t5`: T5, T5 v1.1 and Flan-T5.");
  }
  if (classes.empty() || classes[0] == "T5ForConditionalGeneration" || classes[0] == "T5WithLMHeadModel") return;
  throw std::invalid_argument("its architecture is " + excerpt(classes[0].get<std::string>()) +
                              ", and this program needs a `T5ForConditionalGeneration`.");
}

Config config_of(const Json& json) {
  require_t5(json);
  Config config;
  read(json, "vocab_size", config.vocabulary, 3, 1e6);
  read(json, "d_model", config.width, 1, 65536);
  read(json, "d_ff", config.hidden, 1, 262144);
  read(json, "num_heads", config.heads, 1, 1024);
  read(json, "d_kv", config.head_size, 1, 1024);
  read(json, "num_layers", config.encoder_layers, 1, 1000);
  config.decoder_layers = config.encoder_layers;
  read(json, "num_decoder_layers", config.decoder_layers, 1, 1000);
  read(json, "relative_attention_num_buckets", config.buckets, 4, 1024);
  read(json, "relative_attention_max_distance", config.max_distance, std::floor(config.buckets / 2.0) + 1, 1e6);
  read(json, "dropout_rate", config.dropout, 0, 0.9);
  read(json, "layer_norm_epsilon", config.epsilon, 0, 1);
  read(json, "decoder_start_token_id", config.start_token, 0, config.vocabulary - 1);
  read(json, "eos_token_id", config.end_token, 0, config.vocabulary - 1);
  if (1.0 * config.width * std::max({config.vocabulary, config.hidden, config.heads * config.head_size}) >= 0x1p31) {
    throw std::invalid_argument("a matrix would have more than the limit of 2^31 weights.");
  }

  const std::string activation = json.value("feed_forward_proj", "relu");
  config.gated = activation == "gated-gelu";
  if (!config.gated && activation != "relu") {
    throw std::invalid_argument("feed_forward_proj is " + excerpt(activation) +
                                ", and must be `relu` or `gated-gelu`.");
  }
  const Json implied{{"dense_act_fn", config.gated ? "gelu_new" : "relu"}, {"is_gated_act", config.gated}};
  for (const auto& [key, value] : implied.items()) {  // In Transformers these win.
    if (json.value(key, value) == value) continue;
    throw std::invalid_argument(key + " is " + excerpt(json[key].dump()) +
                                ", and with this feed_forward_proj must be " + excerpt(value.dump()) + ".");
  }
  config.tied = json.value("tie_word_embeddings", true);
  config.scales_output = json.value("scale_decoder_outputs", config.tied);  // Transformers 5 writes this one.
  return config;
}

}  // namespace

Config parse_config(const std::string& name, std::string_view text) {
  try {
    return config_of(Json::parse(text));
  } catch (const Json::exception& fault) {
    throw std::runtime_error(name + " is not a model's config (" + fault.what() + ").");
  } catch (const std::invalid_argument& fault) {
    throw std::runtime_error(name + ": " + fault.what());
  }
}

}  // namespace seq2seq::t5
