// cuBLAS's two general matrix products, in float, on the handle's stream.
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdlib>

#include "machine.hpp"

namespace cuda_double {
namespace {

struct Blas {
  int device = 0;
  cudaStream_t stream = nullptr;

  static std::map<cublasHandle_t, Blas>& all() {
    static auto& handles = *new std::map<cublasHandle_t, Blas>;
    return handles;
  }
  static Blas* find(const Call& call, cublasHandle_t handle) {
    return all().contains(handle) ? &all()[handle] : call.refuse(nullptr, "no such handle");
  }
};

/// A batch of column-major matrices, as they are stored.
struct Matrices {
  const void* data;
  cudaDataType type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  std::int64_t stride;

  [[nodiscard]] std::size_t bytes(std::int64_t elements) const {
    return static_cast<std::size_t>(elements) * (type == CUDA_R_32F ? 4 : 2);
  }
  [[nodiscard]] std::size_t extent(int batch) const {
    return bytes((batch - 1) * stride + (columns - 1) * leading + rows);
  }
  [[nodiscard]] void* column(int matrix, std::int64_t j) const {
    return static_cast<std::byte*>(const_cast<void*>(data)) + bytes(matrix * stride + j * leading);
  }

  template <class Visit>
  void with_column(int matrix, std::int64_t j, Visit visit) const {
    if (type == CUDA_R_16F) return visit(static_cast<__half*>(column(matrix, j)));
    if (type == CUDA_R_16BF) return visit(static_cast<__nv_bfloat16*>(column(matrix, j)));
    visit(static_cast<float*>(column(matrix, j)));
  }

  /// One matrix, or its transpose, packed in float.
  [[nodiscard]] std::vector<float> unpack(int matrix, bool transpose) const {
    std::vector<float> packed(static_cast<std::size_t>(rows * columns));
    for (std::int64_t j = 0; j < columns; ++j) {
      sanitizer::reads(column(matrix, j), bytes(rows));
      with_column(matrix, j, [&](const auto* from) {
        float* to = packed.data() + (transpose ? j : j * rows);
        for (std::int64_t i = 0; i < rows; ++i) to[transpose ? i * columns : i] = static_cast<float>(from[i]);
      });
    }
    return packed;
  }

  /// Whether two matrices of the batch share an element. They may interleave, as attention's heads do.
  [[nodiscard]] bool collide(int batch) const {
    for (int apart = 1; apart < batch; ++apart) {
      const std::int64_t distance = apart * stride;
      for (const std::int64_t j : {distance / leading, distance / leading + 1}) {
        if (j < columns && std::abs(distance - j * leading) < rows) return true;
      }
    }
    return false;
  }
};

struct Product {
  Matrices a, b, c;
  bool transpose_a, transpose_b;
  std::int64_t k;
  int batch;
  float alpha = 0, beta = 0;

  void run() const {
    const std::int64_t m = c.rows;
    std::vector<float> sums(static_cast<std::size_t>(m));
    for (int matrix = 0; matrix < batch; ++matrix) {
      const auto left = a.unpack(matrix, transpose_a);
      const auto right = b.unpack(matrix, transpose_b);
      for (std::int64_t j = 0; j < c.columns; ++j) {
        std::fill(sums.begin(), sums.end(), 0.0F);
        float* __restrict sum = sums.data();
        for (std::int64_t p = 0; p < k; ++p) {
          const float factor = right[static_cast<std::size_t>(j * k + p)];
          const float* from = left.data() + p * m;
          for (std::int64_t i = 0; i < m; ++i) sum[i] += from[i] * factor;
        }
        sanitizer::writes(c.column(matrix, j), c.bytes(m));
        c.with_column(matrix, j, [&]<class T>(T* to) {
          for (std::int64_t i = 0; i < m; ++i) {
            to[i] = static_cast<T>(alpha * sum[i] + (beta == 0 ? 0.0F : beta * static_cast<float>(to[i])));
          }
        });
      }
    }
  }
};

bool usable(const Call& call, const Matrices& x, int batch, const std::string& name) {
  if (x.leading < std::max<std::int64_t>(1, x.rows)) {
    return call.refuse(
        false, "the leading dimension of " + name + " is less than its " + std::to_string(x.rows) + " stored rows");
  }
  if (x.rows == 0 || x.columns == 0 || batch == 0) return true;
  if (batch > 1 && x.stride <= 0) return call.refuse(false, "the stride of " + name + " is not positive");
  if (reinterpret_cast<std::uintptr_t>(x.data) % x.bytes(1) != 0) return call.refuse(false, name + " is misaligned");
  return call.on_device(x.data, x.extent(batch), call.device(), name.c_str());
}

cublasStatus_t multiply(cublasHandle_t handle, Product product, const void* alpha, const void* beta,
                        cublasComputeType_t compute) {
  Call call("cublasGemm");
  const Blas* blas = Blas::find(call, handle);
  if (blas == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (call.begin() != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
  if (blas->device != call.device()) return call.refuse(CUBLAS_STATUS_INVALID_VALUE, "the handle is another GPU's");
  const auto stream = call.stream(blas->stream, blas->device);
  if (!stream) return CUBLAS_STATUS_INVALID_VALUE;

  const Matrices &a = product.a, &b = product.b, &c = product.c;
  const int batch = product.batch;
  const bool known = a.type == CUDA_R_32F || a.type == CUDA_R_16F || a.type == CUDA_R_16BF;
  const bool computable =
      compute == CUBLAS_COMPUTE_32F || (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a.type == CUDA_R_32F);
  if (!known || !computable || a.type != b.type || (c.type != a.type && c.type != CUDA_R_32F)) {
    return call.refuse(CUBLAS_STATUS_NOT_SUPPORTED, "this combination of types is not one that computes in float");
  }
  if (c.rows < 0 || c.columns < 0 || product.k < 0 || batch < 0)
    return call.refuse(CUBLAS_STATUS_INVALID_VALUE, "a size is negative");
  if (!usable(call, a, batch, "A") || !usable(call, b, batch, "B") || !usable(call, c, batch, "C")) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (c.rows == 0 || c.columns == 0 || batch == 0) return CUBLAS_STATUS_SUCCESS;
  if (c.collide(batch) || c.data == a.data || c.data == b.data) {
    return call.refuse(CUBLAS_STATUS_INVALID_VALUE, "an output overlaps an input or another output");
  }
  for (const void* scalar : {alpha, beta}) {
    const auto* found = allocation_at(call, scalar);
    if (found != nullptr && !found->second.pinned) {
      return call.refuse(CUBLAS_STATUS_INVALID_VALUE, "alpha and beta must be on the host");
    }
  }
  product.alpha = *static_cast<const float*>(alpha);
  product.beta = *static_cast<const float*>(beta);
  ++call.counters().gemms;
  enqueue(call, stream, [product] { product.run(); });
  return CUBLAS_STATUS_SUCCESS;
}

Matrices operand(const void* data, cudaDataType type, cublasOperation_t op, int rows, int columns, int leading,
                 long long stride) {
  if (op != CUBLAS_OP_N) std::swap(rows, columns);
  return {data, type, rows, columns, leading, stride};
}

}  // namespace
}  // namespace cuda_double

using namespace cuda_double;

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const Call call("cublasCreate");
  if (call.begin() != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = call.new_handle<cublasHandle_t>();
  Blas::all()[*handle] = {.device = call.device()};
  ++call.counters().allocations;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  Call call("cublasDestroy");
  const Blas* blas = Blas::find(call, handle);
  if (blas == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  wait_for_device(call, blas->device);
  ++call.gpu(blas->device).counters.releases;
  Blas::all().erase(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  const Call call("cublasSetStream");
  Blas* blas = Blas::find(call, handle);
  if (blas == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  blas->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  const Call call("cublasSetWorkspace");
  const Blas* blas = Blas::find(call, handle);
  if (blas == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (blas->stream == nullptr) return call.refuse(CUBLAS_STATUS_INVALID_VALUE, "cublasSetStream would discard it");
  if (reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) {
    return call.refuse(CUBLAS_STATUS_INVALID_VALUE, "the workspace is not aligned to 256 bytes");
  }
  const bool fits = call.on_device(workspace, bytes, blas->device, "the workspace");
  return fits ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t /*mode*/) {
  return Blas::find(Call(__func__), handle) != nullptr ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

const char* cublasGetStatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "CUBLAS_STATUS_EXECUTION_FAILED";
  }
}

const char* cublasGetStatusString(cublasStatus_t status) { return cublasGetStatusName(status); }

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                                          int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
                                          long long stride_a, const void* b, cudaDataType b_type, int ldb,
                                          long long stride_b, const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long stride_c, int batch, cublasComputeType_t compute,
                                          cublasGemmAlgo_t /*algorithm*/) {
  return multiply(
      handle,
      {operand(a, a_type, op_a, m, k, lda, stride_a), operand(b, b_type, op_b, k, n, ldb, stride_b),
       operand(c, c_type, CUBLAS_OP_N, m, n, ldc, stride_c), op_a != CUBLAS_OP_N, op_b != CUBLAS_OP_N, k, batch},
      alpha, beta, compute);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                            const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c,
                                    c_type, ldc, 0, 1, compute, algorithm);
}
