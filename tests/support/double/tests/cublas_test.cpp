#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "fixture.hpp"

namespace double_test {
namespace {

struct BlasFixture : Fixture {
  BlasFixture() {
    REQUIRE(cublasCreate(&blas) == CUBLAS_STATUS_SUCCESS);
    cublasSetStream(blas, stream);
  }
  BlasFixture(const BlasFixture&) = delete;
  BlasFixture& operator=(const BlasFixture&) = delete;
  ~BlasFixture() { cublasDestroy(blas); }

  cublasHandle_t blas = nullptr;
  const float one = 1;
  const float zero = 0;
};

template <class T>
constexpr cudaDataType cuda_type = sizeof(T) == 4              ? CUDA_R_32F
                                   : std::is_same_v<T, __half> ? CUDA_R_16F
                                                               : CUDA_R_16BF;

template <class To, class From>
std::vector<To> converted(const std::vector<From>& values) {
  return {values.begin(), values.end()};
}

}  // namespace

TEST_CASE_TEMPLATE("the double's GEMM gives a linear layer's three products", T, float, __half, __nv_bfloat16) {
  BlasFixture f;
  constexpr auto type = cuda_type<T>;
  const T* x = f.upload(converted<T>(std::vector<float>{1, 2, 3, 4, 5, 6}));   // Row-major [2, 3].
  const T* w = f.upload(converted<T>(std::vector<float>{1, 0, -1, 2, 1, 0}));  // [2, 3].
  T* y = f.allocate<T>(4);
  T* dx = f.allocate<T>(6);
  float* dw = f.upload(std::vector<float>(6, 100));
  cublasGemmEx(f.blas, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 3, &f.one, w, type, 3, x, type, 3, &f.zero, y, type, 2,
               CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  cublasGemmEx(f.blas, CUBLAS_OP_N, CUBLAS_OP_N, 3, 2, 2, &f.one, w, type, 3, y, type, 2, &f.zero, dx, type, 3,
               CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  cublasGemmEx(f.blas, CUBLAS_OP_N, CUBLAS_OP_T, 3, 2, 2, &f.one, x, type, 3, y, type, 2, &f.one, dw, CUDA_R_32F, 3,
               CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  CHECK(converted<float>(f.download(y, 4)) == std::vector<float>{-2, 4, -2, 13});
  CHECK(converted<float>(f.download(dx, 6)) == std::vector<float>{6, 4, 2, 24, 13, 2});
  CHECK(f.download(dw, 6) == std::vector<float>{90, 86, 82, 156, 173, 190});
}

TEST_CASE_FIXTURE(BlasFixture,
                  "the double's batched GEMM may interleave its outputs, but not overlap or overrun them") {
  const float* a = upload(std::vector<float>{2, 3});
  const float* b = upload(std::vector<float>{1, 10, 100, 1000});
  auto* c = allocate<float>(4);
  const auto multiply = [&](int ldb, int ldc, long long stride_c, cudaDataType c_type = CUDA_R_32F) {
    return cublasGemmStridedBatchedEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 2, 1, &one, a, CUDA_R_32F, 1, 1, b, CUDA_R_32F,
                                      ldb, 2, &zero, c, c_type, ldc, stride_c, 2, CUBLAS_COMPUTE_32F,
                                      CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_SUCCESS;
  };
  REQUIRE(multiply(1, 2, 1));
  CHECK(download(c, 4) == std::vector<float>{2, 300, 20, 3000});
  CHECK((!multiply(1, 1, 1) && complained_of("overlaps")));
  CHECK((!multiply(1, 2, 3) && complained_of("past the end")));
  CHECK((!multiply(0, 2, 1) && complained_of("leading dimension of B")));
  CHECK((!multiply(1, 2, 1, CUDA_R_16F) && complained_of("types")));
}

}  // namespace double_test
