/// @file
/// An exponential that the compiler can vectorise, which it cannot do with the C library's.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

namespace seq2seq::cpu {

/// For x up to 0, to about one part in a million. Below -50 it gives 0, which keeps subnormal numbers out of the
/// products that follow. A NaN stays one.
struct Exponential {
  float operator()(float x) const {
    const float bounded = x > -50 ? x : -50;
    const auto twos = static_cast<std::int32_t>(bounded * 1.44269504F - 0.5F);
    const float rest = x - static_cast<float>(twos) * 0.693147181F;  // Within ln(2) / 2 of 0.
    float sum = 1.0F / 5040;
    for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) sum = sum * rest + term;
    return x < -50 ? 0 : sum * std::bit_cast<float>((twos + 127) << 23);
  }
};

}  // namespace seq2seq::cpu
