/// @file
/// The bodies of SageMaker.
#pragma once

#include <accel/detail/base/inline.hpp>
#include <accel/detail/launchers/sagemaker_settings.hpp>
#include <accel/job/sagemaker.hpp>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel {

ACCEL_INLINE std::optional<SageMaker> SageMaker::detect() { return detect({detail::Environment::current()}); }

ACCEL_INLINE std::optional<SageMaker> SageMaker::detect(const detail::LaunchInputs& inputs) {
  detail::SageMakerFiles files(inputs);
  if (!files.present()) return std::nullopt;
  return SageMaker(std::make_shared<const detail::SageMakerSettings>(std::move(files)));
}

ACCEL_INLINE std::vector<std::string> SageMaker::hyperparameters() const { return settings_->hyperparameters(); }

ACCEL_INLINE std::optional<std::string> SageMaker::hyperparameter_text(std::string_view name) const {
  return settings_->hyperparameter_text(name);
}

ACCEL_INLINE std::vector<std::string> SageMaker::channels() const { return settings_->channels(); }

ACCEL_INLINE std::string SageMaker::channel(std::string_view name) const {
  const detail::SageMakerFiles& files = settings_->files();
  std::string variable = detail::cat("SM_CHANNEL_", name);
  for (char& c : variable) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  detail::require(settings_->has_channel(name) || files.env().has(variable), "the job has no channel ",
                  detail::quote(name), ", but ", detail::listed(channels()), ". Pass it to the estimator's fit().");
  detail::require(settings_->channel_field(name, "TrainingInputMode") != "Pipe", "the channel ", detail::quote(name),
                  " is in Pipe mode, which several ranks cannot share. Use File or FastFile.");
  return files.env().text(variable).value_or(detail::cat(files.folder("SM_INPUT_DIR", "input"), "/data/", name));
}

ACCEL_INLINE bool SageMaker::is_sharded(std::string_view channel) const {
  return settings_->channel_field(channel, "S3DistributionType") == "ShardedByS3Key";
}

ACCEL_INLINE std::string SageMaker::model_dir() const { return settings_->files().folder("SM_MODEL_DIR", "model"); }

ACCEL_INLINE std::string SageMaker::output_dir() const {
  return settings_->files().folder("SM_OUTPUT_DATA_DIR", "output/data");
}

ACCEL_INLINE std::string SageMaker::checkpoint_dir() const { return settings_->files().folder("", "checkpoints"); }

ACCEL_INLINE void SageMaker::report_failure(std::string_view reason) const {
  settings_->files().report_failure(reason);
}

}  // namespace accel
