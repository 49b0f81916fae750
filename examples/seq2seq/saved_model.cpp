#include "saved_model.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include "data/hash.hpp"

namespace seq2seq {
namespace {

using Json = nlohmann::json;

Alphabets read_alphabets(const accel::Safetensors& file) {
  const auto symbols = [&](const char* key) {
    return Json::parse(file.metadata(key).value_or("")).get<std::vector<std::string>>();
  };
  const Unit unit = file.metadata("target_unit") == "phoneme" ? Unit::phoneme : Unit::character;
  return {{Unit::character, symbols("source_symbols")}, {unit, symbols("target_symbols")}};
}

Reading read_reading(const accel::Safetensors& file, Unit unit) {
  if (const auto stored = file.metadata("reading")) return reading_from_json(*stored);
  return {.format = unit == Unit::phoneme ? Format::dictionary : Format::pairs, .original_rules = true};
}

/// Empty if the file is damaged, which accel reports when it resumes.
std::string reading_in_checkpoint(const std::string& path) {
  try {
    const Json history = Json::parse(accel::Safetensors(path).bytes("user/history"));
    return reading_to_json(history.contains("reading") ? reading_from_json(history.at("reading").get<std::string>())
                                                       : Reading{.original_rules = true});
  } catch (const std::exception&) {
    return "";
  }
}

}  // namespace

SavedModel::SavedModel(const std::string& path) try {
  const accel::Safetensors file(path);
  if (file.metadata("source_symbols")) {
    alphabets = read_alphabets(file);
    reading = read_reading(file, alphabets->target.unit());
  }
  const auto table = file.shape("position.weight");
  if (!table || table->size() != 2 || table->front() < 2 || table->front() > max_symbols + 1) return;
  positions = static_cast<int>(table->front());
  Hash tensors;
  for (const std::string& name : file.names()) tensors.add(file.bytes(name));
  hash = tensors.value;
} catch (const Json::exception& fault) {
  throw std::runtime_error("cannot load " + path + ": its metadata is damaged (" + fault.what() + ")");
}

accel::SaveOptions save_options(const Alphabets& alphabets, const Reading& reading) {
  return {.metadata = {{"source_symbols", Json(alphabets.source.symbols()).dump()},
                       {"target_symbols", Json(alphabets.target.symbols()).dump()},
                       {"target_unit", alphabets.target.unit() == Unit::phoneme ? "phoneme" : "character"},
                       {"reading", reading_to_json(reading)}}};
}

void require_whole(const accel::LoadReport& report) {
  if (!report.missing.empty())
    throw std::runtime_error("the saved model lacks the tensor `" + report.missing[0] + "`.");
  if (report.unexpected.empty()) return;
  throw std::runtime_error("the saved model has a tensor `" + report.unexpected[0] + "`, which this model lacks.");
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
