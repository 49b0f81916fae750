#include "model/saved_model.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <stdexcept>

#include "data/files.hpp"

namespace seq2seq {
namespace {

using Json = nlohmann::json;
using HeaderSize = std::uint64_t;
constexpr HeaderSize max_header_bytes = HeaderSize{16} << 20U;
static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

Tensor read_tensor(const std::string& name, const Json& entry, std::string_view data) {
  const auto type = entry.at("dtype").get<std::string>();
  require(type == "F32", "`" + name + "` is " + type + ", and only F32 is read");
  Tensor tensor{name, entry.at("shape").get<std::vector<std::size_t>>(), {}};
  const auto [first, last] = entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
  require(first < last && last <= data.size(), "`" + name + "` lies outside it. Was it cut short?");
  double bytes = sizeof(float);  // A double cannot wrap around.
  for (const std::size_t extent : tensor.shape) bytes *= static_cast<double>(extent);
  require(bytes == static_cast<double>(last - first), "the shape of `" + name + "` does not match its size");
  tensor.values.resize((last - first) / sizeof(float));
  std::memcpy(tensor.values.data(), data.data() + first, last - first);
  require(std::ranges::all_of(tensor.values, [](float value) { return std::isfinite(value); }),
          "`" + name + "` holds an infinity or a NaN");
  return tensor;
}

Alphabets read_alphabets(const Json& metadata) {
  const auto symbols = [&](const char* key) {
    return Json::parse(metadata.at(key).get<std::string>()).get<std::vector<std::string>>();
  };
  const Unit unit = metadata.at("target_unit").get<std::string>() == "phoneme" ? Unit::phoneme : Unit::character;
  return {{Unit::character, symbols("source_symbols")}, {unit, symbols("target_symbols")}};
}

Reading read_reading(const Json& metadata, Unit unit) {
  if (metadata.contains("reading")) return reading_from_json(metadata.at("reading").get<std::string>());
  return {.format = unit == Unit::phoneme ? Format::dictionary : Format::pairs, .original_rules = true};
}

/// Takes the header off `bytes`, which leaves the tensors' data.
Json take_header(std::string_view& bytes) {
  HeaderSize size = 0;
  require(bytes.size() > sizeof size && bytes[sizeof size] == '{', "it is not a safetensors file");
  std::memcpy(&size, bytes.data(), sizeof size);
  bytes.remove_prefix(sizeof size);
  require(size <= bytes.size(), "its header lies outside it. Was it cut short?");
  require(size <= max_header_bytes, "its header is larger than the limit of 16 MiB");
  Json header = Json::parse(bytes.substr(0, size));
  bytes.remove_prefix(size);
  return header;
}

SavedModel read_model(std::string_view bytes) {
  SavedModel model;
  const Json header = take_header(bytes);
  std::size_t floats = 0;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") {
      if (!entry.contains("source_symbols")) continue;
      model.alphabets = read_alphabets(entry);
      model.reading = read_reading(entry, model.alphabets->target.unit());
      continue;
    }
    floats += model.tensors.emplace_back(read_tensor(name, entry, bytes)).values.size();
    require(floats * sizeof(float) <= bytes.size(), "its tensors overlap");
  }
  return model;
}

/// Empty if the file is damaged, which accel reports when it resumes.
std::string reading_in_checkpoint(const std::string& path) {
  try {
    const std::string file = read_file(path, 3 * max_model_mebibytes, /*readers=*/2);
    std::string_view bytes = file;
    const auto [first, last] =
        take_header(bytes).at("user/history").at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
    const Json history = Json::parse(bytes.substr(first, last - first));
    return reading_to_json(history.contains("reading") ? reading_from_json(history.at("reading").get<std::string>())
                                                       : Reading{.original_rules = true});
  } catch (const std::exception&) {
    return "";
  }
}

}  // namespace

std::string to_safetensors(const std::vector<Tensor>& tensors, const Alphabets& alphabets, const Reading& reading) {
  Json header;
  header["__metadata__"] = {{"source_symbols", Json(alphabets.source.symbols()).dump()},
                            {"target_symbols", Json(alphabets.target.symbols()).dump()},
                            {"target_unit", alphabets.target.unit() == Unit::phoneme ? "phoneme" : "character"},
                            {"reading", reading_to_json(reading)}};
  std::string data;
  for (const Tensor& tensor : tensors) {
    const std::size_t first = data.size();
    data.append(reinterpret_cast<const char*>(tensor.values.data()), tensor.values.size() * sizeof(float));
    header[tensor.name] = {{"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", {first, data.size()}}};
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Aligns the tensors.
  const HeaderSize size = text.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text + data;
}

SavedModel from_safetensors(const std::string& name, std::string_view bytes) {
  try {
    return read_model(bytes);
  } catch (const Json::exception& fault) {
    throw std::runtime_error("cannot load " + name + ": its header is damaged (" + fault.what() + ")");
  } catch (const std::runtime_error& fault) {
    throw std::runtime_error("cannot load " + name + ": " + fault.what());
  }
}

std::string reading_in_checkpoints(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code no_folder;
  for (const auto& entry : std::filesystem::directory_iterator(folder, no_folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("step-") && name.ends_with(".safetensors")) paths.push_back(entry.path());
  }
  std::ranges::sort(paths, std::greater{});
  for (const std::string& path : paths) {
    if (std::string reading = reading_in_checkpoint(path); !reading.empty()) return reading;
  }
  return "";
}

}  // namespace seq2seq
