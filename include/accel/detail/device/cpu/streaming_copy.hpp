/// @file
/// A copy whose target will not be read soon. memcpy bypasses the cache only for one very large block, and otherwise
/// reads every line of the target before it overwrites it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace accel::detail {

inline void streaming_copy(void* target, const void* source, std::size_t bytes) noexcept {
  auto* const to = static_cast<char*>(target);
  const auto* const from = static_cast<const char*>(source);
#ifdef __x86_64__
  using Words = std::uint64_t __attribute__((vector_size(16)));
  constexpr std::size_t line = 64;
  if (bytes >= 64 * line) {
    std::size_t at = line - reinterpret_cast<std::uintptr_t>(to) % line;
    std::memcpy(to, from, at);
    for (; at + line <= bytes; at += line) {
      const auto move = [&](std::size_t i) {
        Words words;
        std::memcpy(&words, from + at + i, sizeof words);
        asm volatile("movntdq %1, %0" : "=m"(*reinterpret_cast<Words*>(to + at + i)) : "x"(words));
      };
      (move(0), move(16), move(32), move(48));
    }
    asm volatile("sfence" ::: "memory");
    return (void)std::memcpy(to + at, from + at, bytes - at);
  }
#endif
  std::memcpy(to, from, bytes);
}

}  // namespace accel::detail
