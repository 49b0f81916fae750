/// @file
/// A named float tensor on the host.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace seq2seq {

struct Tensor {
  std::string name;
  std::vector<std::size_t> shape;
  std::vector<float> values;

  bool operator==(const Tensor&) const = default;
};

}  // namespace seq2seq
