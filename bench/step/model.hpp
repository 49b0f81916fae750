/// @file
/// The model of peers/step_torch.py: a stack of square linear layers, whose loss is the mean square of its output.
#pragma once

#include "blas.hpp"

#include <accel/ddp.hpp>

#include <cmath>
#include <cstddef>
#include <vector>

namespace bench {

struct Shape {
  int layers = 48;
  int width = 724;
  int rows = 1;  ///< Samples on each rank.
};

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
        weights_(group.device(), layers_ * layer_size()),
        activations_(group.device(), (layers_ + 3) * batch_size_),
        ones_(group.device(), static_cast<std::size_t>(shape.rows)) {
    const auto randomize = [&](float* to, std::size_t count, float bound, const accel::RandomKey& key) {
      const accel::KeyedRandom random(key);
      std::vector<float> values(count);
      for (std::size_t i = 0; i < count; ++i) values[i] = (2 * random.uniform(i) - 1) * bound;
      group.copy(values, accel::DeviceSpan(to, count));
    };
    for (std::size_t l = 0; l < layers_; ++l) {
      randomize(weight(l), layer_size(), 1 / std::sqrt(static_cast<float>(width_)), {.site = 1 + l});
    }
    randomize(activation(0), batch_size_, std::sqrt(3.0F), {.sample = static_cast<std::size_t>(group.rank())});
    group.copy(std::vector(ones_.size(), 1.0F), ones_);
  }

  /// Each layer's weight, then its bias.
  [[nodiscard]] std::vector<accel::Parameter> parameters() {
    std::vector<accel::Parameter> list;
    for (std::size_t l = 0; l < layers_; ++l) {
      list.push_back({std::to_string(l) + ".weight", {width_, width_}, weight(l)});
      list.push_back({std::to_string(l) + ".bias", {width_}, bias(l)});
    }
    return list;
  }

  /// A loss scale of 1, in device memory.
  [[nodiscard]] const float* one() const noexcept { return ones_.data(); }

  void forward() {
    for (std::size_t l = 0; l < layers_; ++l) {
      blas_.multiply(activation(l + 1), batch(activation(l)), square(weight(l)).transpose(), 0);
      blas_.multiply(activation(l + 1), {one(), shape_.rows, 1}, {bias(l), 1, shape_.width}, 1);
    }
  }

  /// Adds the gradient of the sum over rows into `pass.grad`.
  template <class Pass>
  void backward(const Pass& pass) {
    float* slope = activation(layers_ + 1);
    float* next = activation(layers_ + 2);
    blas_.multiply(slope, {pass.loss_scale(), 1, 1}, {activation(layers_), 1, static_cast<int>(batch_size_)}, 0,
                   2 / static_cast<float>(width_));
    for (std::size_t l = layers_; l-- > 0; std::swap(slope, next)) {
      if (l > 0) blas_.multiply(next, batch(slope), square(weight(l)), 0);
      blas_.multiply(pass.grad(2 * l + 1), {one(), 1, shape_.rows}, batch(slope), 1);
      pass.ready(2 * l + 1);
      blas_.multiply(pass.grad(2 * l), batch(slope).transpose(), batch(activation(l)), 1);
      pass.ready(2 * l);
    }
  }

 private:
  [[nodiscard]] std::size_t layer_size() const noexcept { return (width_ + 1) * width_; }
  [[nodiscard]] float* weight(std::size_t l) noexcept { return weights_.data() + l * layer_size(); }
  [[nodiscard]] float* bias(std::size_t l) noexcept { return weight(l) + width_ * width_; }
  [[nodiscard]] float* activation(std::size_t l) noexcept { return activations_.data() + l * batch_size_; }
  [[nodiscard]] Matrix batch(const float* data) const noexcept { return {data, shape_.rows, shape_.width}; }
  [[nodiscard]] Matrix square(const float* data) const noexcept { return {data, shape_.width, shape_.width}; }

  Shape shape_;
  std::size_t layers_;
  std::size_t width_;
  std::size_t batch_size_;
  Blas<Device> blas_;
  accel::Buffer<float, Device> weights_;
  accel::Buffer<float, Device> activations_;  // The input, each layer's output, and two slopes.
  accel::Buffer<float, Device> ones_;
};

}  // namespace bench
