/// @file
/// The model's parameters, in forward order: float masters, and for matrices a working copy in the run's precision.
/// accel::DataParallel fills the copies and keeps them current, and it holds the weights of units itself.
#pragma once

#include <accel/train/parameter.hpp>
#include <accel/train/unit.hpp>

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

class Weights;

struct Weight {
  const Weights* all;
  std::size_t index;
  int rows, columns;
  bool reused = false;

  /// In a unit, a matrix has only its working copy, and both are there only within the unit's scope.
  [[nodiscard]] float* floats() const;
  [[nodiscard]] Matrix working() const;

  /// For a second layer that reads it. The first comes last in the backward pass, and marks the gradient ready.
  [[nodiscard]] Weight reuse() const { return {all, index, rows, columns, true}; }
};

/// Opens the scope of a unit, if there is one.
struct UnitOpener {
  std::function<accel::UnitScope(std::size_t)> open;

  [[nodiscard]] std::optional<accel::UnitScope> operator()(std::optional<std::size_t> unit) const {
    return unit ? std::optional(open(*unit)) : std::nullopt;
  }
};

/// Where the gradients of weights go.
struct Gradients {
  std::function<float*(std::size_t)> address;
  std::function<void(std::size_t)> mark;
  UnitOpener use;

  [[nodiscard]] float* of(const std::optional<Weight>& weight) const {
    return weight ? address(weight->index) : nullptr;
  }
  void ready(const std::optional<Weight>& weight) const {
    if (weight && !weight->reused) mark(weight->index);
  }
};

class Weights {
 public:
  /// Without a seed the weights stay zero, for a model that will be loaded. Without `in_units` there are no units.
  Weights(Storage& storage, std::optional<std::uint64_t> seed, bool in_units)
      : storage_(storage), seed_(seed), in_units_(in_units) {}

  /// The weights that are added between these two are a unit, which accel holds and so can shard.
  void begin_unit(std::string name);
  std::optional<std::size_t> end_unit();

  Weight add_vector(std::string name, int size, Initial initial);
  Weight add_matrix(std::string name, int rows, int columns, Initial initial, accel::DataType working_type);

  [[nodiscard]] const std::vector<accel::Parameter>& parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<accel::Unit>& units() const { return units_; }

  /// Where the weights of units come from. `Model::attach` sets these.
  UnitOpener use;
  std::function<const void*(std::size_t index, accel::DataType)> held;

 private:
  Storage& storage_;
  std::optional<std::uint64_t> seed_;
  bool in_units_, in_unit_ = false;
  std::vector<accel::Parameter> parameters_;
  std::vector<accel::Unit> units_;
};

}  // namespace seq2seq
