/// @file
/// A model's parameters and buffers, from and to plain safetensors files as Hugging Face has them. Both calls are
/// collective. One rank uses the files, a few megabytes at a time, and its error is thrown on all.
#pragma once

#include <accel/train/data_parallel.hpp>
#include <accel/train/safetensors.hpp>
#include <accel/train/weights_options.hpp>

#include <string>

namespace accel {

/// `path` is a safetensors file, an index of shards, a folder with `model.safetensors` or its index, a checkpoint, or
/// a folder of checkpoints. Floats are converted. Everything is checked first, so a bad file changes nothing.
template <Backend B>
LoadReport load_weights(DataParallel<B>& ddp, const std::string& path, const LoadOptions& options = {},
                        detail::Where where = detail::Where::current());

/// A `path` that ends in `.safetensors` is one file. Any other is a folder, which gets `model.safetensors`, or shards
/// and an index. Tied parameters are saved once, under the first of their names, but a libtorch
/// module's under each. A failure keeps the earlier files.
template <Backend B>
void save_weights(DataParallel<B>& ddp, const std::string& path, const SaveOptions& options = {},
                  detail::Where where = detail::Where::current());

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/weights/weights-inl.hpp>
#endif
