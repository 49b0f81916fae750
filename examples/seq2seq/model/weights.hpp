/// @file
/// The model's parameters, in forward order: float masters, and for matrices a working copy in the run's precision.
#pragma once

#include <accel/train/parameter.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "model/operations.hpp"
#include "model/storage.hpp"
#include "model/tensor.hpp"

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

  [[nodiscard]] std::size_t size() const {
    return static_cast<std::size_t>(working.rows) * static_cast<std::size_t>(working.columns);
  }
};

class Weights {
 public:
  struct Entry {
    std::string name;
    std::vector<std::size_t> shape;
    Weight weight;
  };

  Weights(Storage& storage, std::uint64_t seed) : storage_(storage), seed_(seed) {}

  Weight add_vector(std::string name, int size, Initial initial);
  Weight add_matrix(std::string name, int rows, int columns, Initial initial, accel::DataType working_type);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  /// The same, for accel::DataParallel.
  [[nodiscard]] std::vector<accel::Parameter> parameters() const;

  [[nodiscard]] std::vector<Tensor> download() const;
  /// Throws, naming the tensor, unless names and shapes are exactly this model's.
  void upload(const std::vector<Tensor>& tensors);

 private:
  Weight add(Entry entry, Initial initial);
  void set(const Weight& weight, std::span<const float> values);

  Storage& storage_;
  std::uint64_t seed_;
  std::vector<Entry> entries_;
};

}  // namespace seq2seq
