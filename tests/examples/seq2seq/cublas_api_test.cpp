#include <doctest/doctest.h>

#include <string>

#include "cuda/cublas_api.hpp"
#include "data/files.hpp"

namespace seq2seq::test {
namespace {

TEST_CASE("the real cuBLAS is loaded on first use, and has every function") {
  const auto loaded = [] { return read_file("/proc/self/maps", 16, 1).find("libcublas") != std::string::npos; };
  CHECK_FALSE(loaded());
  CHECK(std::string(cuda::cublas().status_string(CUBLAS_STATUS_SUCCESS)) == "success");
  CHECK(loaded());
}

}  // namespace
}  // namespace seq2seq::test
