/// @file
/// The one operation that the benchmark's model is made of, on each device.
#pragma once

#include <accel/ddp.hpp>

#include <cblas.h>
#include <memory>

#ifdef ACCEL_WITH_NCCL
#include <cublas_v2.h>
#endif

namespace bench {

/// A dense, row-major matrix in device memory, or its transpose.
struct Matrix {
  const float* data;
  int rows;
  int columns;
  bool transposed = false;

  [[nodiscard]] Matrix transpose() const noexcept { return {data, columns, rows, !transposed}; }
  [[nodiscard]] int stored_rows() const noexcept { return transposed ? columns : rows; }
  [[nodiscard]] int stride() const noexcept { return transposed ? rows : columns; }
};

/// `multiply(out, a, b, keep, factor)` does `out = keep * out + factor * a b`, in the order of the group's stream.
template <class Device>
class Blas;

template <>
class Blas<accel::Cpu> {
 public:
  explicit Blas(const accel::Cpu::Stream& /*inline*/) noexcept {}

  /// sgemm would copy the whole matrix for a single row.
  static void multiply(float* out, const Matrix& a, const Matrix& b, float keep, float factor = 1) {
    const auto how = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
    if (a.columns == 1 && keep == 1) {
      cblas_sger(CblasRowMajor, a.rows, b.columns, factor, a.data, 1, b.data, 1, out, b.columns);
    } else if (a.rows == 1) {
      cblas_sgemv(CblasRowMajor, how(!b.transposed), b.stored_rows(), b.stride(), factor, b.data, b.stride(), a.data, 1,
                  keep, out, 1);
    } else {
      cblas_sgemm(CblasRowMajor, how(a.transposed), how(b.transposed), a.rows, b.columns, a.columns, factor, a.data,
                  a.stride(), b.data, b.stride(), keep, out, b.columns);
    }
  }
};

#ifdef ACCEL_WITH_NCCL
template <>
class Blas<accel::Cuda> {
 public:
  explicit Blas(const accel::Cuda::Stream& stream) {
    cublasHandle_t handle = nullptr;
    check(cublasCreate(&handle));
    handle_.reset(handle);
    check(cublasSetStream(handle, stream.get()));
  }

  /// cuBLAS is column-major, so it is asked for the transpose of the product.
  void multiply(float* out, const Matrix& a, const Matrix& b, float keep, float factor = 1) const {
    const auto how = [](const Matrix& matrix) { return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    check(cublasGemmEx(handle_.get(), how(b), how(a), b.columns, a.rows, a.columns, &factor, b.data, CUDA_R_32F,
                       b.stride(), a.data, CUDA_R_32F, a.stride(), &keep, out, CUDA_R_32F, b.columns,
                       CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_GEMM_DEFAULT));
  }

 private:
  static void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw accel::DeviceError(cublasGetStatusString(status));
  }

  std::unique_ptr<cublasContext, cublasStatus_t (*)(cublasHandle_t)> handle_{nullptr, cublasDestroy};
};
#endif

}  // namespace bench
