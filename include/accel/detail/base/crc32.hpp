/// @file
/// The CRC-32 of zlib and PNG: by carry-less multiplication where the processor has it, and otherwise by tables, eight
/// bytes at a time. A checksum is a polynomial over GF(2), with x^0 in its top bit.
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
        for (int bit = 0; bit < 8; ++bit) crc = times_x(crc);
        table[byte] = crc;
      }
    }
  }

  Crc32& add(std::string_view bytes) noexcept {
#ifdef __x86_64__
    if (bytes.size() >= 64 * block && __builtin_cpu_supports("pclmul") != 0) fold(bytes);
#endif
    add_by_tables(bytes);
    return *this;
  }

  [[nodiscard]] std::uint32_t value() const noexcept { return ~state_; }
  void reset() noexcept { state_ = 0xFFFFFFFFU; }

  /// What a part with the checksum `crc` adds to that of a whole in which so many bytes follow it. The whole's is the
  /// exclusive or of these, so parts can be summed in any order and on any rank.
  static std::uint32_t followed_by(std::uint32_t crc, std::uint64_t bytes) noexcept {
    return times_power(crc, 8 * bytes);
  }

 private:
  static constexpr std::size_t block = 64;
  static constexpr std::uint32_t one = 0x80000000U;

  static std::uint32_t times_x(std::uint32_t a) noexcept { return a >> 1U ^ ((a & 1U) != 0 ? 0xEDB88320U : 0); }

  static std::uint32_t times(std::uint32_t a, std::uint32_t b) noexcept {
    std::uint32_t product = 0;
    for (; a != 0; a <<= 1U, b = times_x(b)) product ^= (a & one) != 0 ? b : 0;
    return product;
  }

  /// a * x^n.
  static std::uint32_t times_power(std::uint32_t a, std::uint64_t n) noexcept {
    for (std::uint32_t power = times_x(one); n != 0; n >>= 1U, power = times(power, power)) {
      if ((n & 1U) != 0) a = times(a, power);
    }
    return a;
  }

  void add_by_tables(std::string_view bytes) noexcept {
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
  }

#ifdef __x86_64__
  /// Takes all whole blocks. Each 16 bytes are multiplied forward onto those a block later, which keeps the remainder.
  void fold(std::string_view& bytes) noexcept {
    using Words = std::uint64_t __attribute__((vector_size(16)));
    const Words factors{std::uint64_t{times_power(one, 8 * block + 32)} << 1U,
                        std::uint64_t{times_power(one, 8 * block - 32)} << 1U};
    Words sums[block / sizeof(Words)];  // NOLINT(modernize-avoid-c-arrays): a template would drop the attribute.
    std::memcpy(sums, bytes.data(), block);
    sums[0] ^= Words{state_, 0};
    for (bytes.remove_prefix(block); bytes.size() >= block;) {
      for (Words& sum : sums) {
        Words low = sum;
        Words high = sum;
        asm("pclmulqdq $0x00, %1, %0" : "+x"(low) : "x"(factors));
        asm("pclmulqdq $0x11, %1, %0" : "+x"(high) : "x"(factors));
        Words next;
        std::memcpy(&next, bytes.data(), sizeof next);
        bytes.remove_prefix(sizeof next);
        sum = low ^ high ^ next;
      }
    }
    state_ = 0;
    add_by_tables({reinterpret_cast<const char*>(sums), block});
  }
#endif

  std::array<std::array<std::uint32_t, 256>, 8> tables_{};
  std::uint32_t state_ = 0xFFFFFFFFU;
};

}  // namespace accel::detail
