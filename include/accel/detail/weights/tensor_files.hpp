/// @file
/// A model's safetensors files, open and checked: one, or the shards of an index. Only their headers are held.
#pragma once

#include <accel/detail/checkpoint/input_file.hpp>
#include <accel/detail/checkpoint/paths.hpp>
#include <accel/detail/weights/index.hpp>
#include <accel/detail/weights/other_formats.hpp>

#include <sys/stat.h>
#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

inline void require_path(const std::string& path) {
  require(!path.empty() && path.find('\0') == std::string::npos, quote(path), " is no path. Name a file or a folder.");
}

/// The file or index that `path` stands for. Nothing if it is not there, or is a folder with neither.
inline std::optional<std::string> find_weights(const std::string& path) {
  require_path(path);
  struct stat info{};
  if (::stat(path.c_str(), &info) != 0) return errno == ENOENT ? std::nullopt : std::optional(path);
  if (!S_ISDIR(info.st_mode)) return path;
  for (const char* name : {single_file_name, index_file_name}) {
    std::string inside = cat(path, path.back() == '/' ? "" : "/", name);
    if (::lstat(inside.c_str(), &info) == 0) return inside;
  }
  return std::nullopt;
}

/// Says why `find_weights` found nothing.
[[noreturn]] inline void refuse_path(const std::string& path) {
  const std::string doing = cat("opening ", quote(path));
  const Fd folder(check_errno(open_folder(AT_FDCWD, path), doing));
  refuse_folder(path, names_in_folder(folder.get(), ".", doing));
}

class TensorFiles {
 public:
  /// `path` is a safetensors file or an index.
  explicit TensorFiles(const std::string& path) : name_(quote(path)) {
    path.ends_with(".json") ? add_shards(path) : add(InputFile(path), {});
    sort_tensors();
  }

  TensorFiles(InputFile file, HeaderLimits limits) : name_(file.name()) {
    add(std::move(file), limits);
    sort_tensors();
  }

  [[nodiscard]] const std::string& name() const noexcept { return name_; }                      ///< The quoted path.
  [[nodiscard]] const Metadata& metadata() const noexcept { return metadata_; }                 ///< The first file's.
  [[nodiscard]] const std::vector<StoredTensor>& tensors() const noexcept { return tensors_; }  ///< By name.

  [[nodiscard]] const StoredTensor* find(std::string_view name) const {
    const auto found = std::partition_point(tensors_.begin(), tensors_.end(),
                                            [name](const StoredTensor& tensor) { return tensor.name < name; });
    return found != tensors_.end() && found->name == name ? &*found : nullptr;
  }

  /// A tensor's bytes from `at` on.
  void read(const StoredTensor& tensor, std::size_t at, std::span<char> out) const {
    const Part& part = parts_[tensor.file];
    part.file.read(part.data_start + tensor.begin + at, out);
  }

 private:
  struct Part {
    InputFile file;
    std::size_t data_start;
  };

  void add(InputFile file, HeaderLimits limits) {
    const std::optional<std::string> text = file.size() < 8 ? std::nullopt : file.header_text();
    if (!text) {
      refuse_other_formats(file);
      file.damaged(
          "is cut short, or is not a safetensors file: its header would be longer than the file, or than the "
          "limit of 100 MB.");
    }
    SafetensorsHeader header = SafetensorsDecoder(file.name(), limits).decode(*text);
    const std::size_t data_start = 8 + text->size();
    const std::size_t bytes = file.size() - data_start;
    require(bytes == header.data_bytes(), file.name(), bytes < header.data_bytes() ? " is cut short" : " is too long",
            ": it has ", bytes, " bytes of data, and its header lists ", header.data_bytes(), ". Fetch it again.");
    if (parts_.empty()) metadata_ = std::move(header.metadata);
    for (StoredTensor& tensor : header.tensors) {
      tensor.file = parts_.size();
      tensors_.push_back(std::move(tensor));
    }
    parts_.push_back({std::move(file), data_start});
  }

  void add_shards(const std::string& path) {
    const InputFile index(path);
    refuse_other_formats(index);
    require(index.size() <= max_header_bytes, name_, " is longer than the limit of 100 MB for an index.");
    std::vector<IndexEntry> entries = decode_index(index.front(index.size()), name_);
    sort_by(entries, [](const IndexEntry& entry) { return std::string_view(entry.shard); });
    const std::string folder = path.substr(0, path.size() - base_name(path).size());
    for (std::size_t first = 0; first < entries.size(); first = tensors_.size()) {
      add(InputFile(folder + entries[first].shard), {});
      require_as_listed(entries, first);
    }
  }

  /// The newest shard's tensors begin at `first`, and must be those that `entries` has for it from there on.
  void require_as_listed(const std::vector<IndexEntry>& entries, std::size_t first) const {
    const std::string& shard = entries[first].shard;
    const auto order =
        order_by(tensors_.size() - first, [&](std::size_t i) { return std::string_view(tensors_[first + i].name); });
    for (std::size_t i = 0;; ++i) {
      const bool is_listed = first + i < entries.size() && entries[first + i].shard == shard;
      const std::string* const listed = is_listed ? &entries[first + i].tensor : nullptr;
      const std::string* const held = i < order.size() ? &tensors_[first + order[i]].name : nullptr;
      if (listed == nullptr && held == nullptr) return;
      if (listed != nullptr && held != nullptr && *listed == *held) continue;
      const bool lacks = held == nullptr || (listed != nullptr && *listed < *held);
      throw UsageError(cat(name_, lacks ? " puts " : " does not put ", quote(lacks ? *listed : *held), " in ",
                           quote(shard), lacks ? ", which lacks it" : ", which has it",
                           ". Fetch the index and its shards again, from one revision."));
    }
  }

  void sort_tensors() {
    sort_by(tensors_, [](const StoredTensor& tensor) { return std::string_view(tensor.name); });
  }

  std::string name_;
  std::vector<Part> parts_;
  Metadata metadata_;
  std::vector<StoredTensor> tensors_;
};

}  // namespace accel::detail
