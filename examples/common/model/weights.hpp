/// @file
/// The model's parameters, in forward order: float masters, and for matrices a working copy in the run's precision.
/// accel::DataParallel fills the copies and keeps them current.
#pragma once

#include <accel/train/parameter.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/operations.hpp"
#include "model/storage.hpp"

namespace seq2seq {

/// First values are `centre` plus `spread` times a draw: standard normal, or else uniform in [-1, 1).
struct Initial {
  float centre = 0, spread = 0;
  bool normal = false;
};

struct Weight {
  std::size_t index;
  float* master;
  Matrix working;
  bool reused = false;

  /// For a second layer that reads it. The first comes last in the backward pass, and marks the gradient ready.
  [[nodiscard]] Weight reuse() const { return {index, master, working, true}; }
};

/// Where the gradients of weights go.
struct Gradients {
  std::function<float*(std::size_t)> address;
  std::function<void(std::size_t)> mark;

  [[nodiscard]] float* of(const std::optional<Weight>& weight) const {
    return weight ? address(weight->index) : nullptr;
  }
  void ready(const std::optional<Weight>& weight) const {
    if (weight && !weight->reused) mark(weight->index);
  }
};

class Weights {
 public:
  /// Without a seed the weights stay zero, for a model that will be loaded.
  Weights(Storage& storage, std::optional<std::uint64_t> seed) : storage_(storage), seed_(seed) {}

  Weight add_vector(std::string name, int size, Initial initial);
  Weight add_matrix(std::string name, int rows, int columns, Initial initial, accel::DataType working_type);

  [[nodiscard]] const std::vector<accel::Parameter>& parameters() const { return parameters_; }

 private:
  Storage& storage_;
  std::optional<std::uint64_t> seed_;
  std::vector<accel::Parameter> parameters_;
};

}  // namespace seq2seq
