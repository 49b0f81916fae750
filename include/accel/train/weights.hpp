/// @file
/// A model's parameters and buffers, from and to plain safetensors files as Hugging Face has them. Both calls are
/// collective. One rank uses the files, a few megabytes at a time, and its error is thrown on all.
#pragma once

#include <accel/train/data_parallel.hpp>
#include <accel/train/safetensors.hpp>
#include <accel/train/weights_options.hpp>

#include <string>

namespace accel {

/// Loads a model's parameters and buffers from safetensors files, such as Hugging Face's. This is a collective call:
/// one rank reads, and any error is thrown on all.
///
/// `path` is a safetensors file, the index of a model in several files, a folder with `model.safetensors` or its index,
/// a checkpoint, or a folder of checkpoints. Floats are converted to the model's types. Everything is checked first, so
/// a bad file changes nothing.
template <Backend B>
LoadReport load_weights(DataParallel<B>& ddp, const std::string& path, const LoadOptions& options = {},
                        detail::Where where = detail::Where::current());

/// Saves a model's parameters and buffers as safetensors files that Python can load. This is a collective call: one
/// rank writes, and any error is thrown on all. A failure keeps the earlier files.
///
/// A `path` that ends in `.safetensors` is one file. Any other is a folder, which gets `model.safetensors`, or several
/// files and an index. Tied parameters are saved once, under the first of their names, except that those of a libtorch
/// module are saved under each.
template <Backend B>
void save_weights(DataParallel<B>& ddp, const std::string& path, const SaveOptions& options = {},
                  detail::Where where = detail::Where::current());

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/weights/weights-inl.hpp>
#endif
