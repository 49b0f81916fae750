#include "cuda/cublas.hpp"

#include <cstdio>
#include <string>

namespace seq2seq::cuda {
namespace {

constexpr std::size_t workspace_bytes = std::size_t{32}
                                        << 20U;  // What an H100 wants. With it, cuBLAS allocates nothing.

void check(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw accel::DeviceError(std::string(doing) + " failed in cuBLAS: " + cublas().status_string(status) + ".");
}

cudaDataType_t type_of(Matrix matrix) {
  if (matrix.data.type == accel::DataType::f32) return CUDA_R_32F;
  return matrix.data.type == accel::DataType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

}  // namespace

void Cublas::Destroy::operator()(cublasHandle_t handle) const noexcept {
  const cublasStatus_t status = cublas().destroy(handle);
  if (status != CUBLAS_STATUS_SUCCESS)
    std::fprintf(stderr, "closing cuBLAS failed: %s\n", cublas().status_string(status));
}

Cublas::Cublas(const accel::Cuda& gpu, const accel::Cuda::Stream& stream) : workspace_(gpu, workspace_bytes) {
  accel::cuda::check(cudaSetDevice(gpu.index()), "selecting the GPU for cuBLAS");
  cublasHandle_t handle = nullptr;
  check(cublas().create(&handle), "starting");
  handle_.reset(handle);
  check(cublas().set_stream(handle, stream.get()), "choosing the stream");
  // After the stream, because choosing one discards the workspace.
  check(cublas().set_workspace(handle, workspace_.data(), workspace_.size()), "giving a workspace");
  // Otherwise the parts of a split product may be added in fp16, and overflow.
  check(cublas().set_math_mode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "asking for float sums");
}

void Cublas::multiply(Matrix c, Matrix a, cublasOperation_t a_op, Matrix b, cublasOperation_t b_op, float keep) const {
  const float one = 1;
  const int depth = a_op == CUBLAS_OP_T ? a.rows : a.columns;
  // cuBLAS is column-major, and so sees each matrix transposed: it computes c^T = op(b)^T op(a)^T.
  check(cublas().gemm(handle_.get(), b_op, a_op, c.columns, c.rows, depth, &one, b.data.address, type_of(b), b.stride,
                      a.data.address, type_of(a), a.stride, &keep, c.data.address, type_of(c), c.stride,
                      CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "multiplying matrices");
}

}  // namespace seq2seq::cuda
