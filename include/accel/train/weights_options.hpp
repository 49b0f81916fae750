/// @file
/// The options of `load_weights` and `save_weights`, and what loading reports.
#pragma once

#include <accel/core/element.hpp>

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel {

/// The options of `load_weights`.
struct LoadOptions {
  /// Maps a parameter's or buffer's name to its name in the file. An empty result leaves the tensor as it is.
  std::function<std::string(const std::string&)> rename = {};
  /// Load only the tensors that the file has. Otherwise a missing tensor is an error, and one that the model lacks
  /// causes a warning.
  bool partial = false;
};

/// What `load_weights` could not match.
struct LoadReport {
  std::vector<std::string> missing;     ///< The model's tensors that the file lacks, by the model's names.
  std::vector<std::string> unexpected;  ///< The file's tensors that were not loaded, sorted.
};

/// The options of `save_weights`.
struct SaveOptions {
  /// Maps a parameter's or buffer's name to its name in the file. An empty result leaves the tensor out.
  std::function<std::string(const std::string&)> rename = {};
  std::optional<DataType> type = {};           ///< Convert all floating-point tensors to this type.
  std::size_t max_file_bytes = 5'000'000'000;  ///< The most data in one file of a folder, or 0 for no limit.
  /// Keys and values for the files' metadata. The key `format` is `pt` unless you give it.
  std::vector<std::pair<std::string, std::string>> metadata = {};
};

}  // namespace accel
