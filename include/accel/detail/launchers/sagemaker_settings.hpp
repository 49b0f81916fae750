/// @file
/// A SageMaker job's hyperparameters and data channels, decoded.
#pragma once

#include <accel/detail/base/json.hpp>
#include <accel/detail/launchers/sagemaker_files.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

class SageMakerSettings {
 public:
  explicit SageMakerSettings(SageMakerFiles files)
      : files_(std::move(files)),
        hyperparameters_(files_.file("hyperparameters.json")),
        channels_(files_.file("inputdataconfig.json")) {
    for (Json& value : hyperparameters_.items) decode(value);
    if (hyperparameters_.kind == Json::Kind::null) hyperparameters_ = files_.variable("SM_HPS");
    if (channels_.kind == Json::Kind::null) channels_ = files_.variable("SM_INPUT_DATA_CONFIG");
    std::erase_if(hyperparameters_.items, [](const Json& value) {
      return value.key.starts_with("sagemaker_") || value.key == "_tuning_objective_metric";
    });
  }

  [[nodiscard]] const SageMakerFiles& files() const noexcept { return files_; }
  [[nodiscard]] std::vector<std::string> hyperparameters() const { return keys(hyperparameters_); }
  [[nodiscard]] std::vector<std::string> channels() const { return keys(channels_); }
  [[nodiscard]] bool has_channel(std::string_view name) const { return channels_.find(name) != nullptr; }

  [[nodiscard]] std::optional<std::string> hyperparameter_text(std::string_view name) const {
    const auto alike = [](char a, char b) { return (a == '-' ? '_' : a) == (b == '-' ? '_' : b); };
    const Json* found = nullptr;
    for (const Json& value : hyperparameters_.items) {
      if (!std::equal(name.begin(), name.end(), value.key.begin(), value.key.end(), alike)) continue;
      require(found == nullptr, "the hyperparameter ", quote(name), " is given with both '-' and '_'.");
      found = &value;
    }
    if (found == nullptr || found->kind == Json::Kind::null) return std::nullopt;
    return found->kind == Json::Kind::string ? found->text : to_json(*found);
  }

  [[nodiscard]] std::string channel_field(std::string_view name, std::string_view field) const {
    const Json* entry = channels_.find(name);
    const Json* value = entry != nullptr ? entry->find(field) : nullptr;
    return value != nullptr ? value->text : "";
  }

 private:
  /// Every value in the file is a string, which holds JSON or Python's text, depending on the estimator.
  static void decode(Json& value) {
    using Kind = Json::Kind;
    if (value.kind != Kind::string) return;
    if (value.text == "null" || value.text == "None") value.kind = Kind::null;
    if (!value.text.starts_with('"')) return;
    try {
      value.text = parse_json(value.text, value.key).text;
    } catch (const UsageError&) {  // NOLINT(bugprone-empty-catch): text that merely starts with a quote stays as it is.
    }
  }

  static std::vector<std::string> keys(const Json& object) {
    std::vector<std::string> names;
    names.reserve(object.items.size());
    for (const Json& item : object.items) names.push_back(item.key);
    return names;
  }

  SageMakerFiles files_;
  Json hyperparameters_;
  Json channels_;
};

}  // namespace accel::detail
