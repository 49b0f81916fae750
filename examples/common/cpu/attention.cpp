#include "cpu/attention.hpp"

#include "cpu/vectorised.hpp"

namespace seq2seq::cpu {
namespace {

/// `Size` columns in vectors of eight.
template <int Size>
struct Part {
  static constexpr int size = Size, count = Size / 8;
  using Vector = float __attribute__((vector_size(32), aligned(4)));
  using Four = float __attribute__((vector_size(16)));

  static Part load(const Floats& from, int row, int column) {
    Part part;
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) part.vectors[i] = reinterpret_cast<const Vector*>(from[row] + column)[i];
    return part;
  }

  void store(const Floats& to, int row, int column) const {
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) reinterpret_cast<Vector*>(to[row] + column)[i] = vectors[i];
  }

  [[nodiscard]] float dot(const Part& other) const {
    Vector sum = vectors[0] * other.vectors[0];
#pragma GCC unroll 8
    for (int i = 1; i < count; ++i) sum += vectors[i] * other.vectors[i];
    const Four four = Four{sum[0], sum[1], sum[2], sum[3]} + Four{sum[4], sum[5], sum[6], sum[7]};
    const Four two = four + Four{four[2], four[3], four[2], four[3]};
    return two[0] + two[1];
  }

  void add(float factor, const Part& other) {
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) vectors[i] += factor * other.vectors[i];
  }

  Vector vectors[count];
};

/// One column, for heads of any other size.
struct Scalar {
  static constexpr int size = 1;

  static Scalar load(const Floats& from, int row, int column) { return {from[row][column]}; }
  void store(const Floats& to, int row, int column) const { to[row][column] = value; }
  [[nodiscard]] float dot(const Scalar& other) const { return value * other.value; }
  void add(float factor, const Scalar& other) { value += factor * other.value; }

  float value;
};

/// Calls `action(part, row, head)`, with the widest kind of Part that divides a head.
template <class Action>
void for_each_head(int rows, const Attention& attention, Action action) {
  const auto loops = [=, heads = attention.heads](auto part) {
    for (int row = 0; row < rows; ++row) {
      for (int head = 0; head < heads; ++head) action(part, row, head);
    }
  };
  if (attention.head_size % 64 == 0) return vectorised([=] { loops(Part<64>{}); });
  attention.head_size % 32 == 0 ? vectorised([=] { loops(Part<32>{}); }) : loops(Scalar{});
}

}  // namespace

void attend(Floats out, FloatHeads in, Attention attention) {
  for_each_head(out.rows, attention,
                [=]<class P>(const P&, int query, int head) { attend_query<P>(out, in, attention, query, head); });
}

void attend_backward(FloatHeads d_in, Floats d_out, FloatHeads in, Attention attention, float* scratch) {
  for_each_head(d_out.rows, attention, [=]<class P>(const P&, int query, int head) {
    attend_query_backward<P>(d_in.queries, d_out, in, attention, scratch, query, head);
  });
  for_each_head(in.keys.rows, attention, [=]<class P>(const P&, int key, int head) {
    attend_key_backward<P>(d_in, d_out, in.queries, attention, scratch, key, head);
  });
}

}  // namespace seq2seq::cpu
