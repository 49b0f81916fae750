/// @file
/// The CRC-32 of zlib and PNG, eight bytes at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace accel::detail {

class Crc32 {
 public:
  /// Making the tables takes microseconds here, and would cost every program compile time as a constant.
  Crc32() noexcept {
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t crc = byte;
      for (auto& table : tables_) {
        for (int bit = 0; bit < 8; ++bit) crc = crc >> 1U ^ ((crc & 1U) != 0 ? 0xEDB88320U : 0);
        table[byte] = crc;
      }
    }
  }

  Crc32& add(std::string_view bytes) noexcept {
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    std::uint32_t state = state_;
    for (std::uint64_t word = 0; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
      std::memcpy(&word, bytes.data(), sizeof word);
      word ^= state;
      const auto part = [&](std::size_t i) { return tables_[7 - i][word >> 8 * i & 0xFFU]; };
      state = part(0) ^ part(1) ^ part(2) ^ part(3) ^ part(4) ^ part(5) ^ part(6) ^ part(7);
    }
    for (const char byte : bytes) state = state >> 8U ^ tables_[0][(state ^ static_cast<unsigned char>(byte)) & 0xFFU];
    state_ = state;
    return *this;
  }

  [[nodiscard]] std::uint32_t value() const noexcept { return ~state_; }

 private:
  std::array<std::array<std::uint32_t, 256>, 8> tables_{};
  std::uint32_t state_ = 0xFFFFFFFFU;
};

}  // namespace accel::detail
