/// @file
/// The files of one `save_weights`. None gets its name until all are on the disk, and then in an order in which a
/// reader never finds a mixture of two models.
#pragma once

#include <accel/detail/checkpoint/file.hpp>
#include <accel/detail/checkpoint/paths.hpp>
#include <accel/detail/weights/index.hpp>

#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

namespace accel::detail {

class WeightOutput {
 public:
  static bool is_one_file(const std::string& path) noexcept { return path.ends_with(".safetensors"); }

  WeightOutput(const std::string& path, std::size_t shards) : doing_(cat("saving weights to ", quote(path))) {
    const std::string name(is_one_file(path) ? base_name(path) : "");
    const std::string folder = path.substr(0, path.size() - name.size());
    folder_ = make_folder(AT_FDCWD, folder.empty() ? "." : folder, doing_);
    owns_folder_ = name.empty();
    if (shards == 1) {
      names_.emplace_back(owns_folder_ ? single_file_name : name);
      return;
    }
    for (std::size_t shard = 0; shard < shards; ++shard) names_.push_back(shard_name(shard, shards));
    names_.emplace_back(index_file_name);
  }

  /// Of each shard, and then of their index if there are several.
  [[nodiscard]] const std::vector<std::string>& names() const noexcept { return names_; }

  [[nodiscard]] PendingFile& next_file() {
    const std::string partial = names_[files_.size()] + ".partial.sagemaker-ignore";
    files_.push_back(std::make_unique<PendingFile>(folder_, doing_, partial));
    return *files_.back();
  }

  void publish() {
    for (const auto& file : files_) file->prepare();
    const std::vector<std::string> before = names_in_folder(folder_.get(), ".", doing_);
    const auto has = [](const auto& names, const std::string& name) {
      return std::find(names.begin(), names.end(), name) != names.end();
    };
    if (names_.size() > 1 && has(before, names_[0])) remove(index_file_name);
    for (std::size_t i = 0; i < files_.size(); ++i) files_[i]->publish(names_[i]);
    if (!owns_folder_) return;
    remove(names_.size() > 1 ? single_file_name : index_file_name);
    for (const std::string& name : before) {
      if (is_shard_name(name) && !has(names_, name)) remove(name);
    }
    sync_to_disk(folder_, doing_);
  }

 private:
  void remove(const std::string& name) const {
    if (::unlinkat(folder_.get(), name.c_str(), 0) != 0 && errno != ENOENT)
      throw_errno(cat(doing_, ": removing the earlier ", quote(name)));
  }

  std::string doing_;
  Fd folder_;
  bool owns_folder_;
  std::vector<std::string> names_;
  std::vector<std::unique_ptr<PendingFile>> files_;
};

}  // namespace accel::detail
