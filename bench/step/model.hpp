/// @file
/// The model of peers/step_lean.py: a stack of square linear layers, whose loss is the mean square of its output.
/// Its passes take anything that has DataParallel's `use` and `weights`, or those and a BackwardPass's members.
#pragma once

#include "blas.hpp"

#include <accel/ddp.hpp>

#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace bench {

struct Shape {
  int layers = 48;
  int width = 724;
  int rows = 1;  ///< Samples on each rank.
};

/// Values for Parameter::initial, which are the draws from `first` on.
inline auto uniform(float bound, const accel::RandomKey& key, std::size_t first) {
  return [=, random = accel::KeyedRandom(key)](std::size_t offset, std::span<float> values) {
    for (float& value : values) value = (2 * random.uniform(first + offset++) - 1) * bound;
  };
}

template <class B>
class Model {
  using Device = typename B::Device;

 public:
  Model(accel::ProcessGroup<B>& group, const Shape& shape)
      : shape_(shape),
        layers_(static_cast<std::size_t>(shape.layers)),
        width_(static_cast<std::size_t>(shape.width)),
        batch_size_(static_cast<std::size_t>(shape.rows) * width_),
        blas_(group.stream()),
        activations_(group.device(), (layers_ + 3) * batch_size_),
        ones_(group.device(), static_cast<std::size_t>(shape.rows)) {
    std::vector<float> input(batch_size_);
    uniform(std::sqrt(3.0F), {.sample = static_cast<std::size_t>(group.rank())}, 0)(0, input);
    group.copy(input, accel::DeviceSpan(activation(0), batch_size_));
    group.copy(std::vector(ones_.size(), 1.0F), ones_);
  }

  /// Each layer's weight, then its bias.
  [[nodiscard]] std::vector<accel::Parameter> parameters() const {
    const float bound = 1 / std::sqrt(static_cast<float>(width_));
    std::vector<accel::Parameter> list;
    for (std::size_t l = 0; l < layers_; ++l) {
      list.push_back({.name = std::to_string(l) + ".weight",
                      .shape = {width_, width_},
                      .initial = uniform(bound, {.site = 1 + l}, 0)});
      list.push_back({.name = std::to_string(l) + ".bias",
                      .shape = {width_},
                      .initial = uniform(bound, {.site = 1 + l}, width_ * width_)});
    }
    for (accel::Parameter& parameter : list) parameter.working_type = accel::DataType::f32;
    return list;
  }

  [[nodiscard]] std::vector<accel::Unit> units() const {
    std::vector<accel::Unit> list(layers_);
    for (std::size_t l = 0; l < layers_; ++l) list[l] = {std::to_string(l), {2 * l, 2 * l + 1}};
    return list;
  }

  /// A loss scale of 1, in device memory.
  [[nodiscard]] const float* one() const noexcept { return ones_.data(); }

  template <class Source>
  void forward(Source& source) {
    for (std::size_t l = 0; l < layers_; ++l) {
      [[maybe_unused]] const auto scope = source.use(l);
      blas_.multiply(activation(l + 1), batch(activation(l)), square(source.weights(2 * l)).transpose(), 0);
      blas_.multiply(activation(l + 1), {one(), shape_.rows, 1}, {source.weights(2 * l + 1), 1, shape_.width}, 1);
    }
  }

  /// Adds the gradient of the sum over rows into `pass.grad`.
  template <class Pass>
  void backward(Pass& pass) {
    float* slope = activation(layers_ + 1);
    float* next = activation(layers_ + 2);
    blas_.multiply(slope, {pass.loss_scale(), 1, 1}, {activation(layers_), 1, static_cast<int>(batch_size_)}, 0,
                   2 / static_cast<float>(width_));
    for (std::size_t l = layers_; l-- > 0; std::swap(slope, next)) {
      [[maybe_unused]] const auto scope = pass.use(l);
      if (l > 0) blas_.multiply(next, batch(slope), square(pass.weights(2 * l)), 0);
      blas_.multiply(pass.grad(2 * l + 1), {one(), 1, shape_.rows}, batch(slope), 1);
      pass.ready(2 * l + 1);
      blas_.multiply(pass.grad(2 * l), batch(slope).transpose(), batch(activation(l)), 1);
      pass.ready(2 * l);
    }
  }

 private:
  [[nodiscard]] float* activation(std::size_t l) noexcept { return activations_.data() + l * batch_size_; }
  [[nodiscard]] Matrix batch(const float* data) const noexcept { return {data, shape_.rows, shape_.width}; }
  [[nodiscard]] Matrix square(const float* data) const noexcept { return {data, shape_.width, shape_.width}; }

  Shape shape_;
  std::size_t layers_;
  std::size_t width_;
  std::size_t batch_size_;
  Blas<Device> blas_;
  accel::Buffer<float, Device> activations_;  // The input, each layer's output, and two slopes.
  accel::Buffer<float, Device> ones_;
};

}  // namespace bench
