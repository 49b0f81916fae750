/// @file
/// The 64-bit FNV-1a hash, which is the same everywhere.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace seq2seq {

struct Hash {
  std::uint64_t value = 0xCBF29CE484222325;

  template <class Items>
  Hash& add(const Items& items) {
    for (const std::byte byte : std::as_bytes(std::span(items))) {
      value = (value ^ std::to_integer<std::uint64_t>(byte)) * 0x100000001B3;
    }
    return *this;
  }
};

}  // namespace seq2seq
