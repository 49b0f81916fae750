#include "cpu/floats.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "cpu/vectorised.hpp"

namespace seq2seq::cpu {
namespace {

/// Converts as much of a row as the processor has an instruction for, and says how much that was.
template <class To, class From>
int convert_in_hardware(To* /*to*/, const From* /*from*/, int /*count*/) {
  return 0;
}

#ifdef __x86_64__
[[gnu::target("f16c")]] int convert_f16c(float* to, const accel::half* from, int count) {
  for (int c = 0; c + 8 <= count; c += 8) {
    _mm256_storeu_ps(to + c, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + c))));
  }
  return count / 8 * 8;
}

[[gnu::target("f16c")]] int convert_f16c(accel::half* to, const float* from, int count) {
  for (int c = 0; c + 8 <= count; c += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + c),
                     _mm256_cvtps_ph(_mm256_loadu_ps(from + c), _MM_FROUND_TO_NEAREST_INT));
  }
  return count / 8 * 8;
}

template <class To, class From>
  requires requires(To* to, const From* from) { convert_f16c(to, from, 0); }
int convert_in_hardware(To* to, const From* from, int count) {
  return __builtin_cpu_supports("f16c") ? convert_f16c(to, from, count) : 0;
}
#endif

template <class To, class From>
void convert(To* to, std::ptrdiff_t to_stride, const From* from, std::ptrdiff_t from_stride, int rows, int columns) {
  vectorised([=] {
    for (int r = 0; r < rows; ++r) {
      To* out = to + r * to_stride;
      const From* in = from + r * from_stride;
      for (int c = convert_in_hardware(out, in, columns); c < columns; ++c) out[c] = static_cast<To>(in[c]);
    }
  });
}

/// Calls `use` with the typed address of a 16-bit matrix, and does nothing for a float one.
template <class Use>
void if_16_bit(Matrix matrix, Use use) {
  if (matrix.data.type == accel::DataType::f16) use(static_cast<accel::half*>(matrix.data.address));
  if (matrix.data.type == accel::DataType::bf16) use(static_cast<accel::bfloat16*>(matrix.data.address));
}

}  // namespace

Operands::~Operands() {
  for (std::size_t i = 0; i < result_count_; ++i) {
    const Matrix to = results_[i].matrix;
    const Floats from = results_[i].floats;
    if_16_bit(to, [&](auto* data) { convert(data, to.stride, from.data, from.stride, to.rows, to.columns); });
  }
}

Floats Operands::borrow(Matrix matrix) {
  if (matrix.data.type == accel::DataType::f32) {
    return {static_cast<float*>(matrix.data.address), matrix.rows, matrix.columns, matrix.stride};
  }
  if (borrowed_ == workspace_.size()) workspace_.emplace_back(accel::Cpu(), 0);
  auto& block = workspace_[borrowed_++];
  const std::size_t size = static_cast<std::size_t>(matrix.rows) * static_cast<std::size_t>(matrix.columns);
  if (block.size() < size) block = {accel::Cpu(), 2 * size};
  return {block.data(), matrix.rows, matrix.columns, matrix.columns};
}

Floats Operands::in(Matrix matrix) {
  const Floats to = borrow(matrix);
  if_16_bit(matrix, [&](const auto* data) { convert(to.data, to.stride, data, matrix.stride, to.rows, to.columns); });
  return to;
}

Floats Operands::out(Matrix matrix, Write write) {
  const Floats floats = write == Write::add ? in(matrix) : borrow(matrix);
  results_.at(result_count_++) = {matrix, floats};
  return floats;
}

}  // namespace seq2seq::cpu
