/// @file
/// Hugging Face's names for a model's files, and the index that says which shard has which tensor.
#pragma once

#include <accel/detail/base/json.hpp>
#include <accel/detail/checkpoint/safetensors_header.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

inline constexpr const char* single_file_name = "model.safetensors";
inline constexpr const char* index_file_name = "model.safetensors.index.json";

/// "model-00001-of-00003.safetensors" for shard 0.
inline std::string shard_name(std::size_t shard, std::size_t shards) {
  const auto padded = [](std::size_t number) {
    const std::string digits = cat(number);
    return std::string(5 - std::min<std::size_t>(digits.size(), 5), '0') + digits;
  };
  return cat("model-", padded(shard + 1), "-of-", padded(shards), ".safetensors");
}

inline bool is_shard_name(std::string name) {
  for (char& letter : name) letter = letter >= '0' && letter <= '9' ? '0' : letter;
  return name == "model-00000-of-00000.safetensors";
}

struct IndexEntry {
  std::string tensor;
  std::string shard;
};

/// Laid out as Transformers does it.
inline std::string encode_index(std::vector<IndexEntry> entries, std::size_t total_bytes) {
  sort_by(entries, [](const IndexEntry& entry) { return std::string_view(entry.tensor); });
  std::string text = cat("{\n  \"metadata\": {\n    \"total_size\": ", total_bytes, "\n  },\n  \"weight_map\": {");
  for (const auto& [tensor, shard] : entries)
    text += cat(text.back() == '{' ? "" : ",", "\n    ", json_string(tensor), ": ", json_string(shard));
  return text + "\n  }\n}\n";
}

/// In the order of the tensors' names. `file` names the index in messages.
inline std::vector<IndexEntry> decode_index(std::string_view text, const std::string& file) {
  const Json root =
      parse_json(normalize_text(text), file, {.bytes = max_header_bytes, .values = HeaderLimits().values});
  const Json* const map = root.find("weight_map");
  require(map != nullptr && map->kind == Json::Kind::object, file, " has no weight_map, so it is no index of weights. ",
          "Name the model's folder, or its ", index_file_name, '.');
  std::vector<IndexEntry> entries;
  for (const Json& item : map->items) {
    const std::string& shard = item.text;
    require(item.kind == Json::Kind::string && !shard.empty() && shard.find('\0') == std::string::npos, file,
            " names no file for ", quote(item.key), '.');
    require(shard[0] != '/' && cat('/', shard, '/').find("/../") == std::string::npos, file, " puts ", quote(item.key),
            " in ", quote(shard), ", which is outside its folder. Keep the shards beside their index.");
    entries.push_back({item.key, shard});
  }
  return entries;
}

}  // namespace accel::detail
