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

struct LoadOptions {
  /// From a parameter's or buffer's name to its name in the file. An empty result leaves the tensor as it is.
  std::function<std::string(const std::string&)> rename = {};
  /// Load what is there. Otherwise a missing tensor is an error, and those that are left over get a warning.
  bool partial = false;
};

struct LoadReport {
  std::vector<std::string> missing;     ///< The model's tensors that the file lacks, by their own names.
  std::vector<std::string> unexpected;  ///< The file's tensors that were left over, sorted.
};

struct SaveOptions {
  /// From a parameter's or buffer's name to its name in the file. An empty result leaves the tensor out.
  std::function<std::string(const std::string&)> rename = {};
  std::optional<DataType> type = {};           ///< For all floats, in place of their own.
  std::size_t max_file_bytes = 5'000'000'000;  ///< The most data in one file of a folder, or 0 for no limit.
  std::vector<std::pair<std::string, std::string>> metadata = {};  ///< `format` is `pt` unless it is given.
};

}  // namespace accel
