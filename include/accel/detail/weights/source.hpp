/// @file
/// The weights that a load can take, by name. Those of a checkpoint are its models' parameters and buffers, without
/// their prefixes. An added model's have its name and a slash before them, which the only model can do without.
#pragma once

#include <accel/detail/checkpoint/contents.hpp>
#include <accel/detail/checkpoint/file.hpp>
#include <accel/detail/weights/tensor_files.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

class WeightSource {
 public:
  /// `path` is a safetensors file, an index or a checkpoint.
  static WeightSource open(const std::string& path) {
    const std::string front = InputFile(path).front(8 + header_start.size());
    if (front.ends_with(header_start)) return WeightSource(CheckpointReader(path));
    return WeightSource(TensorFiles(path));
  }

  explicit WeightSource(TensorFiles files) : files_(std::move(files)), prefixes_{""} {}

  explicit WeightSource(CheckpointReader checked)
      : files_(std::move(checked).release(), checkpoint_limits), is_checkpoint_(true) {
    constexpr std::string_view mark = "accel/updates";
    for (const StoredTensor& tensor : files_.tensors()) {
      const std::string& name = tensor.name;
      if (name == mark) prefixes_.emplace_back();
      if (!name.starts_with(added) || !name.ends_with(cat('/', mark))) continue;
      const std::string prefix = name.substr(0, name.size() - mark.size());
      if (files_.find(prefix + "accel/steps") != nullptr) prefixes_.push_back(prefix);
    }
  }

  [[nodiscard]] const TensorFiles& files() const noexcept { return files_; }

  [[nodiscard]] const StoredTensor* find(const std::string& name, bool is_buffer) const {
    return is_checkpoint_ ? find_in_models("", name, is_buffer) : files_.find(name);
  }

  /// What a checkpoint has in place of frozen weights that it leaves out.
  [[nodiscard]] std::optional<std::int64_t> checksum_of(const std::string& name) const {
    const StoredTensor* const stored = is_checkpoint_ ? find_in_models(checksum_name(""), name, false) : nullptr;
    std::array<char, sizeof(std::int64_t)> bytes{};
    if (stored == nullptr || stored->end - stored->begin != bytes.size()) return std::nullopt;
    files_.read(*stored, 0, bytes);
    return detail::bit_cast<std::int64_t>(bytes);
  }

  /// The weights that are not `used`, of those models of which any is. `used` is by position in `files().tensors()`.
  [[nodiscard]] std::vector<std::string> left_over(const std::vector<bool>& used) const {
    std::vector<std::string> names;
    for (const std::string& prefix : prefixes_) {
      const std::size_t before = names.size();
      bool is_wanted = prefixes_.size() == 1;
      for (std::size_t t = 0; t < used.size(); ++t) {
        std::string_view name = files_.tensors()[t].name;
        if (is_checkpoint_ && !(take(name, prefix) && (take(name, "model/") || take(name, "buffer/")))) continue;
        is_wanted = is_wanted || used[t];
        if (!used[t]) names.push_back(cat(prefixes_.size() == 1 ? "" : model_of(prefix), name));
      }
      if (!is_wanted) names.resize(before);
    }
    sort_by(names, [](const std::string& name) { return std::string_view(name); });
    return names;
  }

  /// Why a checkpoint may seem to lack weights.
  [[nodiscard]] std::string advice() const {
    if (prefixes_.size() < 2) return "";
    std::vector<std::string> models;
    for (const std::string& prefix : prefixes_) {
      if (!prefix.empty()) models.emplace_back(model_of(prefix));
    }
    return cat("The names of its added models' weights begin with ", listed(models), ". ");
  }

 private:
  static constexpr std::string_view added = "models/";

  /// "critic/" for "models/critic/".
  static std::string_view model_of(std::string_view prefix) { return prefix.substr(prefix.empty() ? 0 : added.size()); }

  [[nodiscard]] const StoredTensor* find_in_models(std::string_view before, const std::string& name,
                                                   bool is_buffer) const {
    for (const bool among_buffers : {is_buffer, !is_buffer}) {
      for (const std::string& prefix : prefixes_) {
        const std::string start = cat(before, prefix, among_buffers ? "buffer/" : "model/");
        const std::string_view model = model_of(prefix);
        const StoredTensor* found = name.starts_with(model) ? files_.find(start + name.substr(model.size())) : nullptr;
        if (found == nullptr && prefixes_.size() == 1) found = files_.find(start + name);
        if (found != nullptr) return found;
      }
    }
    return nullptr;
  }

  static bool take(std::string_view& name, std::string_view prefix) {
    if (!name.starts_with(prefix)) return false;
    name.remove_prefix(prefix.size());
    return true;
  }

  TensorFiles files_;
  bool is_checkpoint_ = false;
  std::vector<std::string> prefixes_;  // Of each model. The main model's is empty.
};

}  // namespace accel::detail
