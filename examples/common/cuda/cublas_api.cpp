#include "cuda/cublas_api.hpp"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace seq2seq::cuda {
namespace {

static_assert(requires(CublasApi api) { api.gemm = &cublasGemmEx; }, "GemmEx must be the header's own signature");

void* must_have(void* found) {
  if (found != nullptr) return found;
  throw std::runtime_error("cannot load cuBLAS (" + std::string(::dlerror()) + "). Add its folder to LD_LIBRARY_PATH.");
}

/// The program's own, if it has one, else that on the search path, else the one it was built with.
void* open_library() {
  if (::dlsym(RTLD_DEFAULT, "cublasGemmEx") != nullptr) return RTLD_DEFAULT;
  const std::string name = "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR);
  void* library = ::dlopen(name.c_str(), RTLD_NOW);
  return must_have(library != nullptr ? library : ::dlopen(SEQ2SEQ_CUBLAS_PATH, RTLD_NOW));
}

CublasApi load() {
  void* library = open_library();
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(must_have(::dlsym(library, name)));
  };
  CublasApi api{};
  find(api.create, "cublasCreate_v2");
  find(api.destroy, "cublasDestroy_v2");
  find(api.set_stream, "cublasSetStream_v2");
  find(api.set_workspace, "cublasSetWorkspace_v2");
  find(api.set_math_mode, "cublasSetMathMode");
  find(api.status_string, "cublasGetStatusString");
  find(api.gemm, "cublasGemmEx");
  return api;
}

}  // namespace

const CublasApi& cublas() {
  static const CublasApi api = load();
  return api;
}

}  // namespace seq2seq::cuda
