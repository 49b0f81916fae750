#include "pretrained.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <stdexcept>

#include "data/files.hpp"
#include "data/hash.hpp"
#include "data/text.hpp"

namespace seq2seq::t5 {
namespace {

using Json = nlohmann::json;

constexpr std::array file_names{"config.json",           "generation_config.json", "spiece.model",
                                "tokenizer_config.json", "tokenizer.json",         "special_tokens_map.json",
                                "added_tokens.json"};

/// The embedding's other names. Older files have each of them, and a few have only one.
constexpr std::array aliases{"encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"};

/// The first T5s have this, and Transformers never reads it.
constexpr const char* unused = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";

Files read_files(const std::string& folder) {
  if (!std::filesystem::is_directory(folder)) {
    throw std::runtime_error("--model: " + folder + " is not a folder. To download a model from the hub, run " +
                             "`hf download NAME --local-dir FOLDER`.");
  }
  Files files;
  for (const char* name : file_names) {
    const std::string path = folder + "/" + name;
    if (std::filesystem::exists(std::filesystem::symlink_status(path))) files[name] = read_file(path, 256, 2);
  }
  return files;
}

const std::string& needed(const Files& files, const std::string& folder, const char* name) {
  if (files.contains(name)) return files.at(name);
  throw std::runtime_error(folder + " has no " + name +
                           ". Copy it from the folder of the model that this one came from.");
}

/// The names of a generation_config.json that would change what Transformers generates.
std::string other_generation_settings(const std::string& text, const Config& config) {
  const Json settings = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const Json followed{{"eos_token_id", config.end_token}, {"decoder_start_token_id", config.start_token}};
  std::string names;
  for (const auto& [name, value] : settings.items()) {
    const bool harmless = name.empty() || name.starts_with('_') || name.starts_with("output_") ||
                          name == "pad_token_id" || name == "transformers_version" || name == "use_cache";
    const Json ours = followed.value(name, Json());
    if (harmless || value.is_null() || value == ours || value == Json::array({ours})) continue;
    names += (names.empty() ? "" : ", ") + excerpt(name);
  }
  return names;
}

}  // namespace

Pretrained::Pretrained(const std::string& folder)
    : folder_(folder),
      files_(read_files(folder)),
      config(parse_config(folder + "/config.json", needed(files_, folder, "config.json"))),
      tokenizer(folder, needed(files_, folder, "spiece.model"), files_) {
  const accel::Safetensors weights(folder);
  has_shared_ = weights.shape("shared.weight") || !weights.shape(aliases[0]);
  const std::string embedding = has_shared_ ? "shared.weight" : aliases[0];
  if (config.tied && weights.shape(embedding) && weights.shape("lm_head.weight")) {
    config.tied = weights.bytes(embedding) == weights.bytes("lm_head.weight");  // Transformers 5 says true for all.
  }
  Hash identity;
  identity.add(files_.at("spiece.model"));
  identity.add(
      Json{config.max_distance, config.epsilon, config.scales_output, config.start_token, config.end_token}.dump());
  for (const std::string& name : weights.names()) {
    if (name.starts_with("decoder.block.0.layer.0.") || name.ends_with("norm.weight"))
      identity.add(weights.bytes(name));
  }
  hash = identity.value;
  if (!files_.contains("generation_config.json")) return;
  if (const std::string names = other_generation_settings(files_.at("generation_config.json"), config);
      !names.empty()) {
    notes.push_back("Generation follows the flags alone, and not " + names + " of generation_config.json.");
  }
}

accel::LoadOptions Pretrained::load_options() const {
  const auto rename = [has_shared = has_shared_](const std::string& name) {
    return name == "shared.weight" && !has_shared ? aliases[0] : name;
  };
  return {.rename = rename, .partial = true};
}

void Pretrained::check(const accel::LoadReport& report) const {
  const auto refuse = [&](const std::string& how) {
    throw std::runtime_error("the weights in " + folder_ + " do not fit its config.json: they " + how + ".");
  };
  if (!report.missing.empty()) refuse("lack " + excerpt(report.missing[0]));
  for (const std::string& name : report.unexpected) {
    if (name != unused && std::ranges::count(aliases, name) == 0) refuse("also have " + excerpt(name));
  }
}

void Pretrained::save_files(const std::string& folder) const {
  Files files = files_;
  Json settings = Json::parse(files.at("config.json"));
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (settings.contains(key)) settings[key] = "float32";
  }
  // Transformers 4 reads only this key, and for it an output layer of its own goes with an unscaled output.
  if (config.tied == config.scales_output) settings["tie_word_embeddings"] = config.tied;
  files["config.json"] = settings.dump(2) + '\n';
  for (const char* name : file_names) {
    const std::string path = folder + "/" + name;
    files.contains(name) ? write_file(path, files.at(name)) : (void)std::filesystem::remove(path);
  }
}

}  // namespace seq2seq::t5
