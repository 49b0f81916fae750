/// @file
/// Attention on a GPU: a thread for each row and head, with a part of the head in its registers.
#pragma once

#include "cuda/view.cuh"
#include "model/attention.hpp"

namespace seq2seq::cuda {

/// `Size` columns of one row. If there are many, they move to and from memory 16 bytes at a time.
template <int Size>
struct Part {
  static constexpr int size = Size;

  template <class T>
  struct alignas(Size > 1 ? 16 : sizeof(T)) Stored {
    T values[Size];
  };

  template <class T>
  ACCEL_HOST_DEVICE static Part load(const View<T>& from, int row, int column) {
    const Stored<T> stored = *reinterpret_cast<const Stored<T>*>(from.at(row, column));
    Part loaded;
    for (int c = 0; c < Size; ++c) loaded.values[c] = static_cast<float>(stored.values[c]);
    return loaded;
  }

  template <class T>
  ACCEL_HOST_DEVICE void store(const View<T>& to, int row, int column) const {
    Stored<T> stored;
    for (int c = 0; c < Size; ++c) stored.values[c] = static_cast<T>(values[c]);
    *reinterpret_cast<Stored<T>*>(to.at(row, column)) = stored;
  }

  [[nodiscard]] ACCEL_HOST_DEVICE float dot(const Part& other) const {
    float sum = 0;
    for (int c = 0; c < Size; ++c) sum += values[c] * other.values[c];
    return sum;
  }

  ACCEL_HOST_DEVICE void add(float factor, const Part& other) {
    for (int c = 0; c < Size; ++c) values[c] += factor * other.values[c];
  }

  float values[Size];
};

template <class T>
HeadViews<View<T>> views_of(const Heads& heads) {
  return {heads.queries, heads.keys, heads.values};
}

template <class P, class T>
__global__ void attend(View<T> out, HeadViews<View<T>> in, Attention attention) {
  const auto [query, head] = place(attention.heads);
  if (query < out.rows) attend_query<P>(out, in, attention, query, head);
}

template <class P, class T>
__global__ void attend_backward_by_query(View<T> d_queries, View<T> d_out, HeadViews<View<T>> in, Attention attention,
                                         float* scratch) {
  const auto [query, head] = place(attention.heads);
  if (query < d_out.rows) attend_query_backward<P>(d_queries, d_out, in, attention, scratch, query, head);
}

template <class P, class T>
__global__ void attend_backward_by_key(HeadViews<View<T>> d_in, View<T> d_out, View<T> queries, Attention attention,
                                       const float* d_products) {
  const auto [key, head] = place(attention.heads);
  if (key < d_in.keys.rows) attend_key_backward<P>(d_in, d_out, queries, attention, d_products, key, head);
}

}  // namespace seq2seq::cuda
