#include "cpu/attention.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/softmax.hpp"
#include "cpu/vectorised.hpp"

namespace seq2seq::cpu {
namespace {

/// One head's columns of the rows that a query sees.
Floats seen(Floats matrix, Range keys, int head) {
  return {matrix[keys.first] + head * head_size, keys.count, head_size, matrix.stride};
}

/// products[k] = vector . rows[k]
void dot_each(float* __restrict products, const float* vector, Floats rows) {
  for (int k = 0; k < rows.rows; ++k) {
    float sum = 0;
#pragma GCC unroll 2
    for (int c = 0; c < head_size; ++c) sum += vector[c] * rows[k][c];
    products[k] = sum;
  }
}

/// out = the sum of weights[k] rows[k]
void mix(float* __restrict out, const float* weights, Floats rows) {
  float sum[head_size] = {};
  for (int k = 0; k < rows.rows; ++k) {
#pragma GCC unroll 2
    for (int c = 0; c < head_size; ++c) sum[c] += weights[k] * rows[k][c];
  }
  std::copy_n(sum, head_size, out);
}

/// rows[k] += weights[k] vector
void spread(Floats rows, const float* weights, const float* __restrict vector) {
  for (int k = 0; k < rows.rows; ++k) {
    float* __restrict row = rows[k];
    const float weight = weights[k];
#pragma GCC unroll 2
    for (int c = 0; c < head_size; ++c) row[c] += weight * vector[c];
  }
}

}  // namespace

void attend(Floats out, FloatHeads in, Attention attention) {
  vectorised([=] {
    float* weights = attention.weights;
    for (int query = 0; query < out.rows; ++query) {
      const Range keys = attention.keys_of(query);
      for (int head = 0; head < out.columns / head_size; ++head, weights += attention.max_keys) {
        dot_each(weights, in.queries[query] + head * head_size, seen(in.keys, keys, head));
        softmax(weights, keys.count, attention_scale);
        mix(out[query] + head * head_size, weights, seen(in.values, keys, head));
      }
    }
  });
}

void attend_backward(FloatHeads d_in, Floats d_out, FloatHeads in, Attention attention, float* scratch) {
  vectorised([=] {
    for (int key = 0; key < in.keys.rows; ++key) {
      std::fill_n(d_in.keys[key], d_out.columns, 0.0F);
      std::fill_n(d_in.values[key], d_out.columns, 0.0F);
    }
    const float* weights = attention.weights;
    float* d_scores = scratch;
    for (int query = 0; query < d_out.rows; ++query) {
      const Range keys = attention.keys_of(query);
      for (int head = 0; head < d_out.columns / head_size; ++head, weights += attention.max_keys) {
        const int column = head * head_size;
        dot_each(d_scores, d_out[query] + column, seen(in.values, keys, head));
        float expected = 0;
        for (int k = 0; k < keys.count; ++k) expected += weights[k] * d_scores[k];
        for (int k = 0; k < keys.count; ++k) d_scores[k] = attention_scale * weights[k] * (d_scores[k] - expected);
        mix(d_in.queries[query] + column, d_scores, seen(in.keys, keys, head));
        spread(seen(d_in.keys, keys, head), d_scores, in.queries[query] + column);
        spread(seen(d_in.values, keys, head), weights, d_out[query] + column);
      }
    }
  });
}

}  // namespace seq2seq::cpu
