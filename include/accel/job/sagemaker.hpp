/// @file
/// What an Amazon SageMaker training job gives a program: hyperparameters, data channels and output folders.
/// It reads the same in a bare container, under the training toolkit and under ModelTrainer.
#pragma once

#include <accel/detail/base/json.hpp>
#include <accel/detail/launchers/sagemaker_files.hpp>

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel {
namespace detail {

/// "10000.0" and "1e4" as "10000": a tuning job or a Python float writes whole numbers so.
inline std::string whole_digits(const std::string& text) {
  constexpr double exact = 9007199254740992.0;
  const auto real = parse_number<double>(text);
  if (!real || !is_finite(*real) || *real <= -exact || *real >= exact) return text;
  const auto whole = static_cast<long long>(*real);
  return static_cast<double>(whole) == *real ? cat(whole) : text;
}

}  // namespace detail

class SageMaker {
 public:
  /// The job that this process is in, or nothing outside SageMaker.
  static std::optional<SageMaker> detect() { return detect({detail::Environment::current()}); }

  static std::optional<SageMaker> detect(detail::LaunchInputs inputs) {
    detail::SageMakerFiles files(std::move(inputs));
    return files.present() ? std::optional(SageMaker(std::move(files))) : std::nullopt;
  }

  /// The names of the hyperparameters, sorted, without SageMaker's own.
  [[nodiscard]] std::vector<std::string> hyperparameters() const { return keys(hyperparameters_); }

  /// A hyperparameter as a bool, a number or a std::string, however the SDK encoded it, or nothing if it is absent or
  /// None. In the name, '-' and '_' are alike. A value that is not a T is a UsageError.
  template <class T>
    requires std::is_arithmetic_v<T> || std::same_as<T, std::string>
  [[nodiscard]] std::optional<T> hyperparameter(std::string_view name) const {
    const auto text = hyperparameter_text(name);
    if (!text) return std::nullopt;
    std::optional<T> value;
    std::string_view wanted = "a number";
    if constexpr (std::same_as<T, std::string>) {
      value = text;
    } else if constexpr (std::same_as<T, bool>) {
      value = detail::parse_flag(*text);
      wanted = "true or false";
    } else if constexpr (std::integral<T>) {
      value = detail::parse_number<T>(detail::whole_digits(*text));
      wanted = "a whole number in the range of its type";
    } else {
      value = detail::parse_number<T>(*text);
    }
    detail::require(value.has_value(), "the hyperparameter ", detail::quote(name), " is ", detail::quote(*text),
                    ". It must be ", wanted, '.');
    return value;
  }

  /// The names of the data channels, sorted.
  [[nodiscard]] std::vector<std::string> channels() const { return keys(channels_); }

  /// The folder of a channel. One that is missing, or in Pipe mode, is a UsageError.
  [[nodiscard]] std::string channel(std::string_view name) const {
    std::string variable = detail::cat("SM_CHANNEL_", name);
    for (char& c : variable) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
    detail::require(channels_.find(name) != nullptr || files_.env().has(variable), "the job has no channel ",
                    detail::quote(name), ", but ", detail::listed(channels()), ". Pass it to the estimator's fit().");
    detail::require(channel_field(name, "TrainingInputMode") != "Pipe", "the channel ", detail::quote(name),
                    " is in Pipe mode, which several ranks cannot share. Use File or FastFile.");
    return files_.env().text(variable).value_or(detail::cat(files_.folder("SM_INPUT_DIR", "input"), "/data/", name));
  }

  /// Whether each host has its own part of the channel. A DistributedSampler needs all of it on every host.
  [[nodiscard]] bool is_sharded(std::string_view channel) const {
    return channel_field(channel, "S3DistributionType") == "ShardedByS3Key";
  }

  /// Uploaded as model.tar.gz. The hosts' files are merged, so write from the main rank alone.
  [[nodiscard]] std::string model_dir() const { return files_.folder("SM_MODEL_DIR", "model"); }

  /// Uploaded as output.tar.gz.
  [[nodiscard]] std::string output_dir() const { return files_.folder("SM_OUTPUT_DATA_DIR", "output/data"); }

  /// Kept in step with the estimator's `checkpoint_s3_uri`, and restored after a spot interruption.
  [[nodiscard]] std::string checkpoint_dir() const { return files_.folder("", "checkpoints"); }

  /// Makes `reason` the job's FailureReason, unless this host has given one already. `launch` does so for its errors.
  void report_failure(std::string_view reason) const { files_.report_failure(reason); }

 private:
  explicit SageMaker(detail::SageMakerFiles files)
      : files_(std::move(files)),
        hyperparameters_(files_.file("hyperparameters.json")),
        channels_(files_.file("inputdataconfig.json")) {
    for (detail::Json& value : hyperparameters_.items) decode(value);
    if (hyperparameters_.kind == detail::Json::Kind::null) hyperparameters_ = files_.variable("SM_HPS");
    if (channels_.kind == detail::Json::Kind::null) channels_ = files_.variable("SM_INPUT_DATA_CONFIG");
    std::erase_if(hyperparameters_.items, [](const detail::Json& value) {
      return value.key.starts_with("sagemaker_") || value.key == "_tuning_objective_metric";
    });
  }

  /// Every value in the file is a string, which holds JSON or Python's text, depending on the estimator.
  static void decode(detail::Json& value) {
    using Kind = detail::Json::Kind;
    if (value.kind != Kind::string) return;
    if (value.text == "null" || value.text == "None") value.kind = Kind::null;
    if (!value.text.starts_with('"')) return;
    try {
      value.text = detail::parse_json(value.text, value.key).text;
    } catch (const UsageError&) {  // NOLINT(bugprone-empty-catch): text that merely starts with a quote stays as it is.
    }
  }

  static std::vector<std::string> keys(const detail::Json& object) {
    std::vector<std::string> names;
    names.reserve(object.items.size());
    for (const detail::Json& item : object.items) names.push_back(item.key);
    return names;
  }

  [[nodiscard]] std::optional<std::string> hyperparameter_text(std::string_view name) const {
    const auto alike = [](char a, char b) { return (a == '-' ? '_' : a) == (b == '-' ? '_' : b); };
    const detail::Json* found = nullptr;
    for (const detail::Json& value : hyperparameters_.items) {
      if (!std::equal(name.begin(), name.end(), value.key.begin(), value.key.end(), alike)) continue;
      detail::require(found == nullptr, "the hyperparameter ", detail::quote(name), " is given with both '-' and '_'.");
      found = &value;
    }
    if (found == nullptr || found->kind == detail::Json::Kind::null) return std::nullopt;
    return found->kind == detail::Json::Kind::string ? found->text : detail::to_json(*found);
  }

  [[nodiscard]] std::string channel_field(std::string_view name, std::string_view field) const {
    const detail::Json* entry = channels_.find(name);
    const detail::Json* value = entry != nullptr ? entry->find(field) : nullptr;
    return value != nullptr ? value->text : "";
  }

  detail::SageMakerFiles files_;
  detail::Json hyperparameters_;
  detail::Json channels_;
};

}  // namespace accel
