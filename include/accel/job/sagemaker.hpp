/// @file
/// What an Amazon SageMaker training job gives a program: hyperparameters, data channels and output folders.
/// It reads the same in a bare container, under the training toolkit and under ModelTrainer.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/bits.hpp>
#include <accel/detail/base/parse.hpp>

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel {
namespace detail {

struct LaunchInputs;
class SageMakerSettings;

/// "10000.0" and "1e4" as "10000": a tuning job or a Python float writes whole numbers so.
inline std::string whole_digits(const std::string& text) {
  constexpr double exact = 9007199254740992.0;
  const auto real = parse_number<double>(text);
  if (!real || !is_finite(*real) || *real <= -exact || *real >= exact) return text;
  const auto whole = static_cast<long long>(*real);
  return static_cast<double>(whole) == *real ? cat(whole) : text;
}

}  // namespace detail

/// What an Amazon SageMaker training job gives a program: hyperparameters, data channels and output folders.
class SageMaker {
 public:
  /// The job that this process is in, or nothing outside SageMaker.
  static std::optional<SageMaker> detect();
  /// @private
  static std::optional<SageMaker> detect(const detail::LaunchInputs& inputs);

  /// The names of the hyperparameters, sorted, without SageMaker's own.
  [[nodiscard]] std::vector<std::string> hyperparameters() const;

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
  [[nodiscard]] std::vector<std::string> channels() const;

  /// The folder of a channel. One that is missing, or in Pipe mode, is a UsageError.
  [[nodiscard]] std::string channel(std::string_view name) const;

  /// Whether each host has only its own part of the channel. A DistributedSampler needs all of it on every host.
  [[nodiscard]] bool is_sharded(std::string_view channel) const;

  /// The folder that is uploaded as `model.tar.gz`. The hosts' files are merged, so write from rank 0 alone.
  [[nodiscard]] std::string model_dir() const;

  /// The folder that is uploaded as `output.tar.gz`.
  [[nodiscard]] std::string output_dir() const;

  /// The folder that SageMaker copies to the estimator's `checkpoint_s3_uri`, and restores after a spot interruption.
  [[nodiscard]] std::string checkpoint_dir() const;

  /// Makes `reason` the job's FailureReason, unless this host has given one already. `launch` does so for its errors.
  void report_failure(std::string_view reason) const;

 private:
  explicit SageMaker(std::shared_ptr<const detail::SageMakerSettings> settings) noexcept
      : settings_(std::move(settings)) {}

  [[nodiscard]] std::optional<std::string> hyperparameter_text(std::string_view name) const;

  std::shared_ptr<const detail::SageMakerSettings> settings_;
};

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/launchers/sagemaker-inl.hpp>
#endif
