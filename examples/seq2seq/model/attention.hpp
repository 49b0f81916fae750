/// @file
/// Attention over short packed sequences, for one row and head at a time: at these lengths a matrix product costs more
/// to set up than to do. Backward goes by query and then by key, so that no two calls write to one place.
///
/// A device supplies `View`, its kind of matrix, and `Head`, one head of one row held in registers.
#pragma once

#include <cmath>
#include <cstddef>

#include "model/operations.hpp"

namespace seq2seq {

template <class View>
struct HeadViews {
  View queries, keys, values;

  [[nodiscard]] ACCEL_HOST_DEVICE int count() const { return queries.columns / head_size; }
};

/// Where the numbers of one query and head begin, in the weights or in the scratch.
ACCEL_HOST_DEVICE inline std::ptrdiff_t offset_of(const Attention& attention, int heads, int query, int head) {
  return (static_cast<std::ptrdiff_t>(query) * heads + head) * attention.max_keys;
}

template <class Head, class View>
ACCEL_HOST_DEVICE void attend_query(const View& out, const HeadViews<View>& in, const Attention& attention, int query,
                                    int head) {
  const Range keys = attention.keys_of(query);
  float* weights = attention.weights + offset_of(attention, in.count(), query, head);
  const Head asked = Head::load(in.queries, query, head);
  float largest = -INFINITY, sum = 0;
  for (int k = 0; k < keys.count; ++k) {
    const float score = attention_scale * asked.dot(Head::load(in.keys, keys.first + k, head));
    weights[k] = score;
    largest = score > largest ? score : largest;
  }
  for (int k = 0; k < keys.count; ++k) sum += weights[k] = ::expf(weights[k] - largest);
  const float share = 1 / sum;
  Head mixed{};
  for (int k = 0; k < keys.count; ++k) mixed.add(weights[k] *= share, Head::load(in.values, keys.first + k, head));
  mixed.store(out, query, head);
}

/// Also leaves the gradient of each query-key product in `scratch`.
template <class Head, class View>
ACCEL_HOST_DEVICE void attend_query_backward(const View& d_queries, const View& d_out, const HeadViews<View>& in,
                                             const Attention& attention, float* scratch, int query, int head) {
  const Range keys = attention.keys_of(query);
  const float* weights = attention.weights + offset_of(attention, in.count(), query, head);
  float* d_products = scratch + offset_of(attention, in.count(), query, head);
  const Head d_mixed = Head::load(d_out, query, head);
  float expected = 0;
  for (int k = 0; k < keys.count; ++k) {
    d_products[k] = d_mixed.dot(Head::load(in.values, keys.first + k, head));
    expected += weights[k] * d_products[k];
  }
  Head d_query{};
  for (int k = 0; k < keys.count; ++k) {
    d_products[k] = attention_scale * weights[k] * (d_products[k] - expected);
    d_query.add(d_products[k], Head::load(in.keys, keys.first + k, head));
  }
  d_query.store(d_queries, query, head);
}

template <class Head, class View>
ACCEL_HOST_DEVICE void attend_key_backward(const HeadViews<View>& d_in, const View& d_out, const View& queries,
                                           const Attention& attention, const float* d_products, int key, int head) {
  const Range askers = attention.queries_of(key);
  const int position = attention.key_rows[key].position;
  Head d_key{}, d_value{};
  for (int query = askers.first; query < askers.first + askers.count; ++query) {
    const std::ptrdiff_t at = offset_of(attention, d_in.count(), query, head) + position;
    d_key.add(d_products[at], Head::load(queries, query, head));
    d_value.add(attention.weights[at], Head::load(d_out, query, head));
  }
  d_key.store(d_in.keys, key, head);
  d_value.store(d_in.values, key, head);
}

}  // namespace seq2seq
