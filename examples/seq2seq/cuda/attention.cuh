/// @file
/// Attention on a GPU: a thread for each row and head, with the head in its registers.
#pragma once

#include "cuda/view.cuh"
#include "model/attention.hpp"

namespace seq2seq::cuda {

/// One head of one row, moved to and from memory 16 bytes at a time.
struct Head {
  template <class T>
  struct alignas(16) Stored {
    T values[head_size];
  };

  template <class T>
  ACCEL_HOST_DEVICE static Head load(const View<T>& from, int row, int head) {
    const Stored<T> stored = *reinterpret_cast<const Stored<T>*>(from.at(row, head * head_size));
    Head loaded;
    for (int c = 0; c < head_size; ++c) loaded.values[c] = static_cast<float>(stored.values[c]);
    return loaded;
  }

  template <class T>
  ACCEL_HOST_DEVICE void store(const View<T>& to, int row, int head) const {
    Stored<T> stored;
    for (int c = 0; c < head_size; ++c) stored.values[c] = static_cast<T>(values[c]);
    *reinterpret_cast<Stored<T>*>(to.at(row, head * head_size)) = stored;
  }

  [[nodiscard]] ACCEL_HOST_DEVICE float dot(const Head& other) const {
    float sum = 0;
    for (int c = 0; c < head_size; ++c) sum += values[c] * other.values[c];
    return sum;
  }

  ACCEL_HOST_DEVICE void add(float factor, const Head& other) {
    for (int c = 0; c < head_size; ++c) values[c] += factor * other.values[c];
  }

  float values[head_size];
};

template <class T>
HeadViews<View<T>> views_of(const Heads& heads) {
  return {heads.queries, heads.keys, heads.values};
}

template <class T>
__global__ void attend(View<T> out, HeadViews<View<T>> in, Attention attention) {
  const auto [query, head] = place(in.count());
  if (query < out.rows) attend_query<Head>(out, in, attention, query, head);
}

template <class T>
__global__ void attend_backward_by_query(View<T> d_queries, View<T> d_out, HeadViews<View<T>> in, Attention attention,
                                         float* scratch) {
  const auto [query, head] = place(in.count());
  if (query < d_out.rows) attend_query_backward<Head>(d_queries, d_out, in, attention, scratch, query, head);
}

template <class T>
__global__ void attend_backward_by_key(HeadViews<View<T>> d_in, View<T> d_out, View<T> queries, Attention attention,
                                       const float* d_products) {
  const auto [key, head] = place(d_in.count());
  if (key < d_in.keys.rows) attend_key_backward<Head>(d_in, d_out, queries, attention, d_products, key, head);
}

}  // namespace seq2seq::cuda
