#include "cpu/attention.hpp"

#include "cpu/vectorised.hpp"

namespace seq2seq::cpu {
namespace {

struct Head {
  using Eight = float __attribute__((vector_size(32), aligned(4)));
  using Four = float __attribute__((vector_size(16)));
  static_assert(head_size == 4 * 8);

  static Head load(const Floats& from, int row, int head) {
    const auto* parts = reinterpret_cast<const Eight*>(from[row] + head * head_size);
    return {parts[0], parts[1], parts[2], parts[3]};
  }

  void store(const Floats& to, int row, int head) const {
    auto* parts = reinterpret_cast<Eight*>(to[row] + head * head_size);
    parts[0] = a;
    parts[1] = b;
    parts[2] = c;
    parts[3] = d;
  }

  [[nodiscard]] float dot(const Head& other) const {
    const Eight s = (a * other.a + b * other.b) + (c * other.c + d * other.d);
    const Four four = Four{s[0], s[1], s[2], s[3]} + Four{s[4], s[5], s[6], s[7]};
    const Four two = four + Four{four[2], four[3], four[2], four[3]};
    return two[0] + two[1];
  }

  void add(float factor, const Head& other) {
    a += factor * other.a;
    b += factor * other.b;
    c += factor * other.c;
    d += factor * other.d;
  }

  Eight a, b, c, d;
};

template <class Action>
void for_each_head(int rows, int heads, Action action) {
  vectorised([=] {
    for (int row = 0; row < rows; ++row) {
      for (int head = 0; head < heads; ++head) action(row, head);
    }
  });
}

}  // namespace

void attend(Floats out, FloatHeads in, Attention attention) {
  for_each_head(out.rows, in.count(),
                [=](int query, int head) { attend_query<Head>(out, in, attention, query, head); });
}

void attend_backward(FloatHeads d_in, Floats d_out, FloatHeads in, Attention attention, float* scratch) {
  for_each_head(d_out.rows, in.count(), [=](int query, int head) {
    attend_query_backward<Head>(d_in.queries, d_out, in, attention, scratch, query, head);
  });
  for_each_head(in.keys.rows, in.count(), [=](int key, int head) {
    attend_key_backward<Head>(d_in, d_out, in.queries, attention, scratch, key, head);
  });
}

}  // namespace seq2seq::cpu
