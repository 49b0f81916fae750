/// @file
/// The arithmetic that the model is written in, and that each device supplies. Calls run in the order of the device's
/// compute stream, and every pointer is device memory.
///
/// Activations, their gradients and weight matrices are stored in the run's precision. Sums are taken in float, in a
/// fixed order. Gradients of weights are float, and are added to.
#pragma once

#include <accel/core/random.hpp>
#include <accel/core/view.hpp>

#include <cstddef>
#include <cstdint>

namespace seq2seq {

inline constexpr int head_size = 32;
inline constexpr float attention_scale = 0.17677669529663687F;  // 1 / sqrt(head_size)
inline constexpr float norm_epsilon = 1e-5F;

/// A borrowed row-major matrix.
struct Matrix {
  accel::AnyPointer data{};
  int rows = 0, columns = 0;
  int stride = 0;  ///< Elements from one row to the next.

  [[nodiscard]] Matrix some_rows(int first, int count, int step = 1) const {
    return {data + static_cast<std::size_t>(first) * static_cast<std::size_t>(stride), count, columns, stride * step};
  }
  [[nodiscard]] Matrix some_columns(int first, int count) const {
    return {data + static_cast<std::size_t>(first), rows, count, stride};
  }
  [[nodiscard]] Matrix top(int count) const { return some_rows(0, count); }
};

struct Range {
  int first, count;
};

/// What one row of an activation stands for. A batch's sequences lie end to end, with no padding.
struct Row {
  std::uint64_t sample;  ///< Its index in the data set.
  int token, position;
  int label;    ///< The token that should follow.
  Range own;    ///< The rows of its sequence.
  Range other;  ///< The rows of its sample on the other side, source or target.
};

/// Zeroes elements at random and scales up the rest. The mask depends on the key and the sample, not on the batch.
struct Dropout {
  float rate = 0;
  accel::RandomKey key{};
  const Row* rows = nullptr;

  [[nodiscard]] ACCEL_HOST_DEVICE accel::KeyedRandom random(int row) const {
    return accel::KeyedRandom({key.seed, key.epoch, rows[row].sample, key.site});
  }
  [[nodiscard]] ACCEL_HOST_DEVICE float factor(const accel::KeyedRandom& random, int row, int column) const {
    const auto element = static_cast<std::uint64_t>(rows[row].position) << 32U | static_cast<std::uint64_t>(column);
    return random.uniform(element) < rate ? 0 : 1 / (1 - rate);
  }
};

/// What follows a linear layer, in this order.
struct Finish {
  bool relu = false;
  Dropout dropout{};
  Matrix residual{};  ///< Added, if it has data.
};

/// How a backward operation writes its input's gradient.
enum class Write {
  replace,
  add,
  through_relu,  ///< Replace, with zero where the input, a ReLU's output, is zero.
};

struct Moments {
  float mean, inverse_deviation;

  [[nodiscard]] ACCEL_HOST_DEVICE float unit(float value) const { return (value - mean) * inverse_deviation; }
};

/// The float gradients of a layer's weight (or gain) and bias.
struct LayerGradients {
  float *weight, *bias;
};

/// The token and position tables of an embedding, or their gradients.
struct Tables {
  float *tokens, *positions;
  int token_count, position_count;
};

enum class Sees { own_sequence, own_past, other_side };

struct Heads {
  Matrix queries, keys, values;
};

/// Who attends to whom, and where the attention weights are kept for the backward pass.
struct Attention {
  Sees sees;
  const Row *query_rows, *key_rows;
  float* weights;  ///< [query][head][max_keys]
  int max_keys;

  [[nodiscard]] ACCEL_HOST_DEVICE Range keys_of(int query) const {
    const Row& row = query_rows[query];
    if (sees == Sees::own_past) return {row.own.first, row.position + 1};
    return sees == Sees::own_sequence ? row.own : row.other;
  }
  [[nodiscard]] ACCEL_HOST_DEVICE Range queries_of(int key) const {
    const Row& row = key_rows[key];
    if (sees == Sees::own_past) return {key, row.own.count - row.position};
    return sees == Sees::own_sequence ? row.own : row.other;
  }
};

/// The outcome of `cross_entropy`.
struct Loss {
  float* of_row;
  float* sum;
};

class Operations {
 public:
  virtual ~Operations() = default;

  /// out = tokens[token] + positions[position]
  virtual void embed(Matrix out, const Row* rows, Tables tables) = 0;
  virtual void embed_backward(Matrix d_out, const Row* rows, Tables d_tables) = 0;

  virtual void layer_norm(Matrix out, Matrix in, const float* gain, const float* bias, Moments* moments) = 0;
  virtual void layer_norm_backward(Matrix d_in, Write write, Matrix d_out, Matrix in, const float* gain,
                                   const Moments* moments, LayerGradients gradients) = 0;

  /// out = finish(in weight^T + bias)
  virtual void linear(Matrix out, Matrix in, Matrix weight, const float* bias, const Finish& finish) = 0;
  virtual void linear_backward(Matrix d_in, Write write, Matrix d_out, Matrix in, Matrix weight,
                               LayerGradients gradients) = 0;
  virtual void dropout_backward(Matrix d_in, Matrix d_out, const Dropout& dropout) = 0;

  virtual void attend(Matrix out, Heads in, const Attention& attention) = 0;
  /// `scratch` is as large as `attention.weights`.
  virtual void attend_backward(Heads d_in, Matrix d_out, Heads in, const Attention& attention, float* scratch) = 0;

  /// Finds the loss against each row's label, and replaces the logits by the gradient of `*scale` times its sum.
  virtual void cross_entropy(Matrix logits, const Row* rows, const float* scale, Loss loss) = 0;

  /// Moves each row on to its next position and likeliest token, which also goes to `chosen[own.first + position]`.
  virtual void choose_next(Matrix logits, Row* rows, int* chosen) = 0;
};

}  // namespace seq2seq
