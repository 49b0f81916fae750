/// @file
/// Attention over short packed sequences, for one row and head at a time: at these lengths a matrix product costs more
/// to set up than to do. Backward goes by query and then by key, so that no two calls write to one place.
///
/// A device supplies `View`, its kind of matrix, and `Part`, which holds `Part::size` columns of one row in
/// registers. A head is a whole number of parts.
#pragma once

#include <cmath>
#include <cstddef>

#include "model/operations.hpp"

namespace seq2seq {

template <class View>
struct HeadViews {
  View queries, keys, values;
};

/// Where the numbers of one query and head begin, in the weights or in the scratch.
ACCEL_HOST_DEVICE inline std::ptrdiff_t offset_of(const Attention& attention, int query, int head) {
  return (static_cast<std::ptrdiff_t>(query) * attention.heads + head) * attention.max_keys;
}

/// A stored weight after dropout.
ACCEL_HOST_DEVICE inline float kept_weight(float weight, float factor) { return weight < 0 ? 0 : weight * factor; }

/// products[k] = the product of one head of `row` with the same head of the key at k.
template <class Part, class View>
ACCEL_HOST_DEVICE void multiply_by_keys(float* products, const View& left, int row, const View& right, Keys keys,
                                        Range head) {
  for (int c = head.first; c < head.first + head.count; c += Part::size) {
    const Part part = Part::load(left, row, c);
    for (int k = 0; k < keys.range.count; ++k) {
      products[k] = (c == head.first ? 0 : products[k]) + part.dot(Part::load(right, keys[k], c));
    }
  }
}

/// One head of `row` = the sum of factor(k) times the same head of the key at k.
template <class Part, class View, class Factor>
ACCEL_HOST_DEVICE void mix_keys(const View& out, int row, const View& in, Keys keys, Range head, Factor factor) {
  for (int c = head.first; c < head.first + head.count; c += Part::size) {
    Part mixed{};
    for (int k = 0; k < keys.range.count; ++k) mixed.add(factor(k), Part::load(in, keys[k], c));
    mixed.store(out, row, c);
  }
}

template <class Part, class View>
ACCEL_HOST_DEVICE void attend_query(const View& out, const HeadViews<View>& in, const Attention& attention, int query,
                                    int head) {
  const Keys keys = attention.keys_of(query);
  const Range columns{head * attention.head_size, attention.head_size};
  const int count = keys.range.count, position = attention.query_rows[query].position;
  const RelativeBias& bias = attention.bias;
  float* weights = attention.weights + offset_of(attention, query, head);

  multiply_by_keys<Part>(weights, in.queries, query, in.keys, keys, columns);
  float largest = -INFINITY, sum = 0;
  for (int k = 0; k < count; ++k) {
    weights[k] *= attention.scale;
    if (bias.table != nullptr) weights[k] += bias.table[bias.bucket(k - position) * attention.heads + head];
    largest = weights[k] > largest ? weights[k] : largest;
  }
  // A weight that small changes no sum, and a subnormal one would make a CPU crawl.
  for (int k = 0; k < count; ++k) sum += weights[k] = weights[k] - largest < -50 ? 0 : ::expf(weights[k] - largest);
  const float share = 1 / sum, kept = attention.dropout.kept_factor();
  for (int k = 0; k < count; ++k) weights[k] *= share;
  if (attention.dropout.rate > 0) {
    const accel::KeyedRandom random = attention.dropout.random(query);
    for (int k = 0; k < count; ++k) {
      if (attention.dropout.factor(random, query, k * attention.heads + head) == 0) weights[k] = -weights[k];
    }
  }
  mix_keys<Part>(out, query, in.values, keys, columns, [=](int k) { return kept_weight(weights[k], kept); });
}

/// Also leaves the gradient of each query-key product in `scratch`.
template <class Part, class View>
ACCEL_HOST_DEVICE void attend_query_backward(const View& d_queries, const View& d_out, const HeadViews<View>& in,
                                             const Attention& attention, float* scratch, int query, int head) {
  const Keys keys = attention.keys_of(query);
  const Range columns{head * attention.head_size, attention.head_size};
  const int count = keys.range.count, position = attention.query_rows[query].position;
  const RelativeBias& bias = attention.bias;
  const float* weights = attention.weights + offset_of(attention, query, head);
  float* d_products = scratch + offset_of(attention, query, head);

  multiply_by_keys<Part>(d_products, d_out, query, in.values, keys, columns);
  const float kept = attention.dropout.kept_factor();
  float expected = 0;
  for (int k = 0; k < count; ++k) expected += d_products[k] *= kept_weight(weights[k], kept);
  for (int k = 0; k < count; ++k) {
    const float d_score = d_products[k] - ::fabsf(weights[k]) * expected;
    d_products[k] = attention.scale * d_score;
    if (bias.table == nullptr) continue;
    const std::ptrdiff_t bucket = static_cast<std::ptrdiff_t>(query) * bias.bucket_count + bias.bucket(k - position);
    bias.d_by_query[bucket * attention.heads + head] += d_score;
  }
  mix_keys<Part>(d_queries, query, in.keys, keys, columns, [=](int k) { return d_products[k]; });
}

template <class Part, class View>
ACCEL_HOST_DEVICE void attend_key_backward(const HeadViews<View>& d_in, const View& d_out, const View& queries,
                                           const Attention& attention, const float* d_products, int key, int head) {
  const Keys askers{attention.queries_of(key), nullptr};
  const Range columns{head * attention.head_size, attention.head_size};
  const std::ptrdiff_t first = offset_of(attention, askers[0], head) + attention.key_rows[key].position;
  const std::ptrdiff_t step = offset_of(attention, 1, 0);
  const float *weights = attention.weights, kept = attention.dropout.kept_factor();
  mix_keys<Part>(d_in.keys, key, queries, askers, columns, [=](int q) { return d_products[first + q * step]; });
  mix_keys<Part>(d_in.values, key, d_out, askers, columns,
                 [=](int q) { return kept_weight(weights[first + q * step], kept); });
}

}  // namespace seq2seq
