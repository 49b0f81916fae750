/// @file
/// A command line and, in a SageMaker job, its hyperparameters. It keeps CLI11, which compiles slowly, in one file.
#pragma once

#include <accel/core/element.hpp>
#include <accel/job/sagemaker.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "data/reading.hpp"
#include "report/folders.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace seq2seq {

const char* precision_name(accel::DataType precision);

/// Each call declares flags. Their variables keep their values unless the flag is given.
class Flags {
 public:
  Flags(const char* program, const char* purpose);
  Flags(const Flags&) = delete;
  Flags& operator=(const Flags&) = delete;
  ~Flags();

  void toggle(const char* flag, bool& value, const char* help);
  void text(const char* flag, std::string& value, const char* help);
  void path(const char* flag, std::optional<std::string>& value, const char* type, const char* help);
  void choice(const char* flag, std::optional<std::string>& value, const std::vector<std::string>& names,
              const char* help);

  template <class T>
  void number(const char* flag, T& value, long double least, long double most, const char* help) {
    add_number(flag, {least, most, std::is_integral_v<T>}, help,
               [&value](long double x) { value = static_cast<T>(x); });
  }
  template <class T>
  void number(const char* flag, std::optional<T>& value, long double least, long double most, const char* help) {
    add_number(flag, {least, most, std::is_integral_v<T>}, help,
               [&value](long double x) { value = static_cast<T>(x); });
  }

  /// --source-columns, --target-column and --encoding.
  void reading(Reading& reading);
  void precision(accel::DataType& precision);
  /// --out, or else a job's own folders. The model goes into `model_folder` there.
  void out(Folders& folders, const char* model_folder);

  /// Sets the variables and calls `check`, which may throw. Gives an exit status if it printed help or an error.
  std::optional<int> parse(int argc, const char* const* argv, const std::function<void()>& check);

  /// Known from `parse` on.
  [[nodiscard]] const std::optional<accel::SageMaker>& job() const { return job_; }

 private:
  struct Numbers {
    long double least, most;
    bool whole;

    [[nodiscard]] long double read(const std::string& flag, const std::string& text) const;
  };

  void add_number(const char* flag, Numbers numbers, const char* help, std::function<void(long double)> set);
  [[nodiscard]] std::vector<std::string> arguments(const std::vector<std::string>& command) const;

  std::unique_ptr<CLI::App> app_;
  std::optional<accel::SageMaker> job_;
  std::optional<std::string> out_, precision_, source_columns_;
  std::vector<std::function<void()>> conclusions_;  // For variables that have another form than their flags.
};

}  // namespace seq2seq
