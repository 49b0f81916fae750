/// @file
/// Row-major matrix products through cuBLAS. 16-bit operands use tensor cores, and every sum is taken in float.
#pragma once

#include <accel/device/buffer.hpp>
#include <accel/device/cuda/cuda.hpp>

#include <memory>

#include "cuda/cublas_api.hpp"
#include "model/operations.hpp"

namespace seq2seq::cuda {

class Cublas {
 public:
  Cublas(const accel::Cuda& gpu, const accel::Cuda::Stream& stream);

  /// c = op(a) op(b) + keep c. `c` is float, or of the operands' type.
  void multiply(Matrix c, Matrix a, cublasOperation_t a_op, Matrix b, cublasOperation_t b_op, float keep) const;

 private:
  struct Destroy {
    void operator()(cublasHandle_t handle) const noexcept;
  };

  accel::Buffer<std::byte, accel::Cuda> workspace_;
  std::unique_ptr<cublasContext, Destroy> handle_;
};

}  // namespace seq2seq::cuda
