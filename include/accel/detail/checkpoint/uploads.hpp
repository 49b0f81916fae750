/// @file
/// How far SageMaker has copied a folder to S3, by the markers that it puts beside each file. It copies deletions too,
/// so removing a checkpoint before a newer one has arrived would leave S3 with none.
#pragma once

#include <accel/detail/base/fd.hpp>
#include <accel/job/sagemaker.hpp>

#include <sys/stat.h>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

class Uploads {
 public:
  /// `names` are the folder's files.
  Uploads(const Fd& folder, const std::string& path, const std::vector<std::string>& names) : folder_(folder) {
    for (const std::string& name : names) marked_ = marked_ || name.ends_with(begun) || name.ends_with(done);
    const auto job = SageMaker::detect();
    expected_ = job && (path + '/').starts_with(job->checkpoint_dir() + '/');
  }

  [[nodiscard]] bool are_marked() const noexcept { return marked_; }

  /// Files that a restarted job got from S3 need have no marker, and its first save has none yet.
  [[nodiscard]] std::size_t fewest_to_keep() const noexcept { return expected_ && !marked_ ? 2 : 1; }

  [[nodiscard]] bool is_uploading(const std::string& name) const {
    return written(cat(name, begun)) && !written(cat(name, done));
  }

  /// A marker that is older than its file tells of an earlier file of that name.
  [[nodiscard]] bool is_uploaded(const std::string& name) const {
    const auto marker = written(cat(name, done));
    return marker && marker >= written(name);
  }

 private:
  static constexpr std::string_view begun = ".sagemaker-uploading";
  static constexpr std::string_view done = ".sagemaker-uploaded";

  [[nodiscard]] std::optional<std::pair<time_t, long>> written(const std::string& name) const {
    struct stat info{};
    if (::fstatat(folder_.get(), name.c_str(), &info, 0) != 0) return std::nullopt;
    return std::pair(info.st_mtim.tv_sec, info.st_mtim.tv_nsec);
  }

  const Fd& folder_;
  bool marked_ = false;
  bool expected_ = false;
};

}  // namespace accel::detail
