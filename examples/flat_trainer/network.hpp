/// @file
/// A residual network that tells four spirals apart, written as hand-made trainers are: all weights in one array, all
/// gradients in another, each tensor stored as [layers, ...]. So one layer is four slices that lie far apart.
/// Activations and their gradients are rounded to fp16, which is all that this file takes from accel.
#pragma once

#include <accel/core/half.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <random>
#include <vector>

namespace flat {

inline constexpr std::size_t inputs = 2;
inline constexpr std::size_t width = 32;
inline constexpr std::size_t hidden = 64;
inline constexpr std::size_t classes = 4;
inline constexpr std::size_t layers = 4;

struct TensorInfo {
  const char* name;
  std::size_t copies;  ///< 1, or one for each layer.
  std::size_t rows;
  std::size_t columns;
};

enum TensorId : std::size_t { stem, up, up_bias, down, down_bias, head, tensor_count };

inline constexpr std::array<TensorInfo, tensor_count> tensors{{
    {"stem", 1, width, inputs},
    {"up", layers, hidden, width},
    {"up_bias", layers, hidden, 1},
    {"down", layers, width, hidden},
    {"down_bias", layers, width, 1},
    {"head", 1, classes, width},
}};

constexpr std::size_t size_of(TensorId t) { return tensors[t].rows * tensors[t].columns; }

/// Where one layer's part of a tensor begins, in the weights and in the gradients.
constexpr std::size_t offset_of(TensorId t, std::size_t layer = 0) {
  std::size_t offset = layer == 0 ? 0 : layer * size_of(t);
  for (std::size_t before = 0; before < t; ++before) offset += tensors[before].copies * size_of(TensorId{before});
  return offset;
}

struct Batch {
  std::vector<float> points;  ///< [samples, inputs]
  std::vector<std::size_t> labels;
};

class Network {
  using Matrix = std::vector<float>;  // A row for each sample.

 public:
  std::vector<float> weights = std::vector<float>(offset_of(tensor_count));
  std::vector<float> gradients = std::vector<float>(weights.size());

  explicit Network(unsigned seed) {
    std::mt19937 random(seed);
    for (const TensorId t : {stem, up, down, head}) {
      const float bound = 1 / std::sqrt(static_cast<float>(tensors[t].columns));
      std::uniform_real_distribution<float> uniform(-bound, bound);
      std::generate_n(&weights[offset_of(t)], tensors[t].copies * size_of(t), [&] { return uniform(random); });
    }
  }

  /// Returns the cross-entropy, summed over the batch.
  double forward(const Batch& batch) {
    stream_[0] = multiply(batch.points, stem, 0);
    for (std::size_t l = 0; l < layers; ++l) {
      active_[l] = multiply(stream_[l], up, l, &weights[offset_of(up_bias, l)]);
      for (float& value : active_[l]) value = std::max(value, 0.0F);
      stream_[l + 1] = add(stream_[l], multiply(active_[l], down, l, &weights[offset_of(down_bias, l)]));
    }
    probabilities_ = multiply(stream_[layers], head, 0);
    double loss = 0;
    for (std::size_t n = 0; n < batch.labels.size(); ++n) {
      float* const row = &probabilities_[n * classes];
      const float largest = *std::max_element(row, row + classes);
      float sum = 0;
      for (std::size_t c = 0; c < classes; ++c) sum += std::exp(row[c] - largest);
      loss += std::log(sum) + largest - row[batch.labels[n]];
      for (std::size_t c = 0; c < classes; ++c) row[c] = std::exp(row[c] - largest) / sum;
    }
    return loss;
  }

  /// Adds the gradient of `scale` times that loss, and calls `finished(tensor, layer)` after each slice's last write.
  template <class Finished>
  void backward(const Batch& batch, float scale, const Finished& finished) {
    Matrix flow = probabilities_;
    for (std::size_t n = 0; n < batch.labels.size(); ++n) flow[n * classes + batch.labels[n]] -= 1;
    for (float& value : flow) value = rounded(value * scale);
    flow = multiply_backward(flow, stream_[layers], head, 0);
    finished(head, 0);
    for (std::size_t l = layers; l-- > 0;) {
      Matrix inner = multiply_backward(flow, active_[l], down, l, &gradients[offset_of(down_bias, l)]);
      for (std::size_t i = 0; i < inner.size(); ++i) inner[i] = active_[l][i] > 0 ? inner[i] : 0;
      flow = add(flow, multiply_backward(inner, stream_[l], up, l, &gradients[offset_of(up_bias, l)]));
      for (const TensorId t : {up, up_bias, down, down_bias}) finished(t, l);
    }
    multiply_backward(flow, batch.points, stem, 0);
    finished(stem, 0);
  }

 private:
  static float rounded(float value) { return accel::half(value); }

  static Matrix add(Matrix a, const Matrix& b) {
    for (std::size_t i = 0; i < a.size(); ++i) a[i] = rounded(a[i] + b[i]);
    return a;
  }

  [[nodiscard]] Matrix multiply(const Matrix& in, TensorId t, std::size_t layer, const float* bias = nullptr) const {
    const auto [name, copies, rows, columns] = tensors[t];
    const float* const w = &weights[offset_of(t, layer)];
    Matrix out(in.size() / columns * rows);
    for (std::size_t n = 0; n < in.size() / columns; ++n) {
      for (std::size_t r = 0; r < rows; ++r) {
        float sum = bias == nullptr ? 0 : bias[r];
        for (std::size_t c = 0; c < columns; ++c) sum += w[r * columns + c] * in[n * columns + c];
        out[n * rows + r] = rounded(sum);
      }
    }
    return out;
  }

  /// Takes the gradient of `multiply`'s result, and returns that of `in`.
  Matrix multiply_backward(const Matrix& flow, const Matrix& in, TensorId t, std::size_t layer, float* bias = nullptr) {
    const auto [name, copies, rows, columns] = tensors[t];
    const float* const w = &weights[offset_of(t, layer)];
    float* const gradient = &gradients[offset_of(t, layer)];
    Matrix out(in.size());
    for (std::size_t n = 0; n < in.size() / columns; ++n) {
      for (std::size_t r = 0; r < rows; ++r) {
        const float value = flow[n * rows + r];
        if (bias != nullptr) bias[r] += value;
        for (std::size_t c = 0; c < columns; ++c) {
          gradient[r * columns + c] += value * in[n * columns + c];
          out[n * columns + c] += value * w[r * columns + c];
        }
      }
    }
    for (float& value : out) value = rounded(value);
    return out;
  }

  std::array<Matrix, layers + 1> stream_;
  std::array<Matrix, layers> active_;
  Matrix probabilities_;
};

}  // namespace flat
