/// @file
/// Where a SageMaker job's settings are: in files under /opt/ml, or in the variables that the toolkit makes of them.
#pragma once

#include <accel/detail/base/json.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/launchers/launch_info.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace accel::detail {

class SageMakerFiles {
 public:
  explicit SageMakerFiles(LaunchInputs inputs) : around_(std::move(inputs)) {}

  [[nodiscard]] const Environment& env() const noexcept { return around_.env; }

  /// The folder in `variable`, else `below` the base folder.
  [[nodiscard]] std::string folder(std::string_view variable, std::string_view below) const {
    return env().text(variable).value_or(cat(env().text("SAGEMAKER_BASE_DIR").value_or("/opt/ml"), '/', below));
  }

  [[nodiscard]] std::string path(std::string_view file) const {
    return cat(folder("SM_INPUT_CONFIG_DIR", "input/config"), '/', file);
  }

  /// An object whose `key` says where it came from, or null.
  [[nodiscard]] Json file(std::string_view name) const { return object(around_.read(path(name)), path(name)); }
  [[nodiscard]] Json variable(std::string_view name) const { return object(env().text(name), name); }

  [[nodiscard]] bool present() const { return env().has("SM_HOSTS") || around_.read(path("resourceconfig.json")); }

  /// Only the first reason is kept: later ones are its consequences.
  void report_failure(std::string_view reason) const {
    const std::string output = folder("SM_OUTPUT_DIR", "output");
    (void)::mkdir(output.c_str(), 0777);
    const std::string name = env().text("SM_OUTPUT_FAILURE").value_or(output + "/failure");
    const Fd failure(::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (failure) write_all(failure.get(), cat(reason, '\n'));
  }

 private:
  static Json object(const std::optional<std::string>& text, std::string_view source) {
    if (!text) return {};
    Json root = parse_json(normalize_text(*text), source);
    require(root.kind == Json::Kind::object, source, " must hold a JSON object.");
    root.key = source;
    return root;
  }

  LaunchInputs around_;
};

}  // namespace accel::detail
