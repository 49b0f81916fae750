/// @file
/// A model's parameters and buffers, from and to plain safetensors files as Hugging Face has them. Both calls are
/// collective. One rank uses the files, a few megabytes at a time, and its error is thrown on all.
#pragma once

#include <accel/train/data_parallel.hpp>
#include <accel/train/safetensors.hpp>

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

/// `path` is a safetensors file, an index of shards, a folder with `model.safetensors` or its index, a checkpoint, or
/// a folder of checkpoints. Floats are converted. Everything is checked first, so a bad file changes nothing.
template <Backend B>
LoadReport load_weights(DataParallel<B>& ddp, const std::string& path, const LoadOptions& options = {},
                        detail::Where where = detail::Where::current());

/// A `path` that ends in `.safetensors` is one file. Any other is a folder, which gets `model.safetensors`, or shards
/// and an index. Tied parameters are saved once, under the first of their names. A failure keeps the earlier files.
template <Backend B>
void save_weights(DataParallel<B>& ddp, const std::string& path, const SaveOptions& options = {},
                  detail::Where where = detail::Where::current());

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/weights/weights-inl.hpp>
#endif
