/// @file
/// Runs plain loops in the widest vectors that the processor has. Only the wrappers below carry a target, so no
/// shared inline function is ever compiled for instructions that the processor may lack.
#pragma once

namespace seq2seq::cpu {

#ifdef __x86_64__

template <class Loops>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma"), gnu::flatten]] void with_avx512(Loops loops) {
  loops();
}

template <class Loops>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(Loops loops) {
  loops();
}

template <class Loops>
void vectorised(Loops loops) {
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return with_avx512(loops);
  }
  __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? with_avx2(loops) : loops();
}

#else

template <class Loops>
void vectorised(Loops loops) {
  loops();
}

#endif

}  // namespace seq2seq::cpu
