/// @file
/// Attention over short packed sequences: a thread for each row and head, with the head in its registers. Backward
/// takes two kernels, by query and then by key, so that no two threads add to one place.
#pragma once

#include "cuda/view.cuh"

namespace seq2seq::cuda {

/// One head of one row, moved to and from memory 16 bytes at a time.
struct Head {
  template <class T>
  struct alignas(16) Stored {
    T values[head_size];
  };

  template <class T>
  __device__ static Head load(const View<T>& from, int row, int head) {
    const Stored<T> stored = *reinterpret_cast<const Stored<T>*>(from.at(row, head * head_size));
    Head loaded;
    for (int c = 0; c < head_size; ++c) loaded.values[c] = static_cast<float>(stored.values[c]);
    return loaded;
  }

  template <class T>
  __device__ void store(const View<T>& to, int row, int head) const {
    Stored<T> stored;
    for (int c = 0; c < head_size; ++c) stored.values[c] = static_cast<T>(values[c]);
    *reinterpret_cast<Stored<T>*>(to.at(row, head * head_size)) = stored;
  }

  [[nodiscard]] __device__ float dot(const Head& other) const {
    float sum = 0;
    for (int c = 0; c < head_size; ++c) sum += values[c] * other.values[c];
    return sum;
  }

  __device__ void add(float factor, const Head& other) {
    for (int c = 0; c < head_size; ++c) values[c] += factor * other.values[c];
  }

  float values[head_size];
};

template <class T>
struct HeadViews {
  HeadViews(const Heads& heads) : queries(heads.queries), keys(heads.keys), values(heads.values) {}
  [[nodiscard]] __device__ int count() const { return queries.columns / head_size; }

  View<T> queries, keys, values;
};

/// Where the numbers of one query and head begin, in the weights or in the scratch.
__device__ inline std::ptrdiff_t offset_of(const Attention& attention, int heads, int query, int head) {
  return (static_cast<std::ptrdiff_t>(query) * heads + head) * attention.max_keys;
}

template <class T>
__global__ void attend(View<T> out, HeadViews<T> in, Attention attention) {
  const auto [query, head] = place(in.count());
  if (query >= out.rows) return;
  const Range keys = attention.keys_of(query);
  float* weights = attention.weights + offset_of(attention, in.count(), query, head);
  const Head asked = Head::load(in.queries, query, head);
  float largest = -INFINITY, sum = 0;
  for (int k = 0; k < keys.count; ++k) {
    weights[k] = attention_scale * asked.dot(Head::load(in.keys, keys.first + k, head));
    largest = fmaxf(largest, weights[k]);
  }
  for (int k = 0; k < keys.count; ++k) sum += weights[k] = expf(weights[k] - largest);
  Head mixed{};
  for (int k = 0; k < keys.count; ++k) mixed.add(weights[k] /= sum, Head::load(in.values, keys.first + k, head));
  mixed.store(out, query, head);
}

/// Also leaves the gradient of each query-key product in `scratch`.
template <class T>
__global__ void attend_backward_by_query(View<T> d_queries, View<T> d_out, HeadViews<T> in, Attention attention,
                                         float* scratch) {
  const auto [query, head] = place(in.count());
  if (query >= d_out.rows) return;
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

template <class T>
__global__ void attend_backward_by_key(HeadViews<T> d_in, View<T> d_out, View<T> queries, Attention attention,
                                       const float* d_products) {
  const auto [key, head] = place(d_in.count());
  if (key >= d_in.keys.rows) return;
  const Range askers = attention.queries_of(key);
  Head d_key{}, d_value{};
  for (int query = askers.first; query < askers.first + askers.count; ++query) {
    const auto at = offset_of(attention, d_in.count(), query, head) + attention.key_rows[key].position;
    d_key.add(d_products[at], Head::load(queries, query, head));
    d_value.add(attention.weights[at], Head::load(d_out, query, head));
  }
  d_key.store(d_in.keys, key, head);
  d_value.store(d_in.values, key, head);
}

}  // namespace seq2seq::cuda
