/// @file
/// cuBLAS, loaded on first use. Linked in, it would cost every process 200 MB, also the launcher and ranks on a CPU.
#pragma once

#include <cublas_v2.h>

namespace seq2seq::cuda {

struct CublasApi {
  /// Written out, because the header overloads it.
  using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                                const void*, cudaDataType, int, const void*, cudaDataType, int, const void*, void*,
                                cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);

  decltype(cublasCreate)* create;
  decltype(cublasDestroy)* destroy;
  decltype(cublasSetStream)* set_stream;
  decltype(cublasSetWorkspace)* set_workspace;
  decltype(cublasSetMathMode)* set_math_mode;
  decltype(cublasGetStatusString)* status_string;
  GemmEx* gemm;
};

/// Throws if the library cannot be loaded.
const CublasApi& cublas();

}  // namespace seq2seq::cuda
