/// @file
/// Operations on a GPU, with matrix products by cuBLAS. Each is queued on `stream`, and none makes the host wait.
#pragma once

#include <accel/device/cuda/cuda.hpp>

#include <memory>

#include "model/operations.hpp"

namespace seq2seq {

/// Every Matrix that they are given must be of `precision`. `stream` must outlive them.
std::unique_ptr<Operations> make_operations(const accel::Cuda& gpu, accel::Cuda::Stream& stream,
                                            accel::DataType precision);

}  // namespace seq2seq
