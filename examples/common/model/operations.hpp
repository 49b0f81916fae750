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
  /// Rows with one token form a list, so that a GPU adds their gradients in a fixed order.
  int next_of_token = -1;
  bool first_of_token = true;
};

/// Zeroes elements at random and scales up the rest. The mask depends on the key and the sample, not on the batch.
struct Dropout {
  float rate = 0;
  accel::RandomKey key{};
  const Row* rows = nullptr;

  [[nodiscard]] ACCEL_HOST_DEVICE float kept_factor() const { return 1 / (1 - rate); }
  [[nodiscard]] ACCEL_HOST_DEVICE accel::KeyedRandom random(int row) const {
    return accel::KeyedRandom({key.seed, key.epoch, rows[row].sample, key.site});
  }
  [[nodiscard]] ACCEL_HOST_DEVICE float factor(const accel::KeyedRandom& random, int row, int column) const {
    const auto element = static_cast<std::uint64_t>(rows[row].position) << 32U | static_cast<std::uint64_t>(column);
    return random.uniform(element) < rate ? 0 : kept_factor();
  }
};

/// What follows a linear layer, in this order.
struct Finish {
  bool relu = false;
  Dropout dropout{};
  Matrix residual{};  ///< Added, if it has data.
};

/// How a backward operation writes its input's gradient.
enum class Write { replace, add };

/// The same for a linear layer.
struct InputGradient {
  Matrix matrix;
  Write write = Write::replace;
  /// If above 0, the input is a ReLU's output after dropout. The gradient is then multiplied by this where the input is
  /// positive, and is zero elsewhere.
  float relu_slope = 0;
};

struct Moments {
  float mean, inverse_deviation;

  [[nodiscard]] ACCEL_HOST_DEVICE float unit(float value) const { return (value - mean) * inverse_deviation; }
};

/// out = factor * gain * unit(in) + bias. Without a bias it is an RMS norm, which takes the mean to be 0.
struct Normalization {
  const float *gain, *bias;
  float epsilon, factor;
};

/// The float gradients of a layer's weight (or gain) and of its bias, if it has one.
struct LayerGradients {
  float *weight, *bias;
};

/// The token table of an embedding and its position table, if it has one, or their gradients.
struct Tables {
  float *tokens, *positions;
  int position_count;
};

/// GELU in its usual approximation by tanh, written as x * sigmoid(u(x)). `exp` is the device's exponential.
struct Gelu {
  template <class Exp>
  ACCEL_HOST_DEVICE Gelu(float x, Exp exp) {
    constexpr float linear = 1.5957691216057308F, cubic = 0.044715F * linear;  // The first is 2 sqrt(2 / pi).
    const float u = x * (linear + cubic * x * x), small = exp(u < 0 ? u : -u), share = 1 / (1 + small);
    const float sigmoid = u < 0 ? small * share : share;
    value = x * sigmoid;
    slope = sigmoid + x * small * share * share * (linear + 3 * cubic * x * x);
  }

  float value, slope;
};

enum class Sees { own_sequence, own_past, other_side };

struct Heads {
  Matrix queries, keys, values;
};

/// A learned number for each head and each bucket of distances, which is added to attention's scores.
struct RelativeBias {
  const float* table = nullptr;  ///< [bucket][head], or null for no bias.
  const int* buckets = nullptr;  ///< By key position minus query position, from -reach to reach.
  int reach = 0, bucket_count = 0;
  float* d_by_query = nullptr;  ///< [query][bucket][head], which the backward pass adds to.

  [[nodiscard]] ACCEL_HOST_DEVICE int bucket(int distance) const {
    return buckets[distance < -reach ? 0 : distance > reach ? 2 * reach : distance + reach];
  }
};

/// The rows of a query's keys, by their position.
struct Keys {
  Range range;
  const int* listed;  ///< If not null, the rows, in place of `range.first` and those after it.

  ACCEL_HOST_DEVICE int operator[](int position) const {
    return listed != nullptr ? listed[position] : range.first + position;
  }
};

/// Who attends to whom, and where the attention weights are kept for the backward pass.
struct Attention {
  Sees sees;
  int heads, head_size;
  float scale;  ///< Of each product of a query and a key.
  const Row *query_rows = nullptr, *key_rows = nullptr;
  float* weights = nullptr;  ///< [query][head][max_keys]. Those that dropout has hit are negative.
  int max_keys = 0;
  const int* cached = nullptr;  ///< While generating, [query][max_keys] rows of the KV cache.
  RelativeBias bias{};
  Dropout dropout{};

  [[nodiscard]] ACCEL_HOST_DEVICE Keys keys_of(int query) const {
    const Row& row = query_rows[query];
    if (sees != Sees::own_past) return {sees == Sees::own_sequence ? row.own : row.other, nullptr};
    return {{row.own.first, row.position + 1},
            cached != nullptr ? cached + static_cast<std::ptrdiff_t>(query) * max_keys : nullptr};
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

/// A token that may come next.
struct Choice {
  int token;
  float log_probability;
};

class Operations {
 public:
  virtual ~Operations() = default;

  /// out = tokens[token] + positions[position]
  virtual void embed(Matrix out, const Row* rows, Tables tables) = 0;
  virtual void embed_backward(Matrix d_out, const Row* rows, Tables d_tables) = 0;

  virtual void normalize(Matrix out, Matrix in, const Normalization& norm, Moments* moments) = 0;
  virtual void normalize_backward(Matrix d_in, Write write, Matrix d_out, Matrix in, const Normalization& norm,
                                  const Moments* moments, LayerGradients gradients) = 0;

  /// out = finish(in weight^T + bias), where there may be no bias.
  virtual void linear(Matrix out, Matrix in, Matrix weight, const float* bias, const Finish& finish) = 0;
  virtual void linear_backward(const InputGradient& d_in, Matrix d_out, Matrix in, Matrix weight,
                               LayerGradients gradients) = 0;

  /// It is its own backward pass, and may work in place.
  virtual void drop(Matrix out, Matrix in, const Dropout& dropout) = 0;

  /// out = dropout(gelu(a) * b), where `in` is a and b side by side.
  virtual void gate(Matrix out, Matrix in, const Dropout& dropout) = 0;
  /// Replaces `in` by its gradient.
  virtual void gate_backward(Matrix in, Matrix d_out, const Dropout& dropout) = 0;

  virtual void attend(Matrix out, Heads in, const Attention& attention) = 0;
  /// `scratch` is as large as `attention.weights`.
  virtual void attend_backward(Heads d_in, Matrix d_out, Heads in, const Attention& attention, float* scratch) = 0;

  /// Adds each column of a dense float matrix to its sum, and zeroes the matrix.
  virtual void move_column_sums(float* sums, Matrix terms) = 0;

  /// Finds the loss against each row's label, and replaces the logits by the gradient of `*scale` times its sum.
  virtual void cross_entropy(Matrix logits, const Row* rows, const float* scale, Loss loss) = 0;

  /// Gives each row's `count` likeliest tokens from `first_token` on, the likeliest first. Of equals, the lower wins.
  virtual void choose(Choice* choices, int count, Matrix logits, int first_token) = 0;
};

}  // namespace seq2seq
