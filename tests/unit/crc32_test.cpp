#include <accel/detail/base/crc32.hpp>

#include <doctest/doctest.h>

#include <string>

namespace test::crc32 {

using accel::detail::Crc32;

TEST_CASE("a checksum is zlib's, however the bytes are cut and whoever sums the parts") {
  std::string bytes(100003, '\0');
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i * i >> 3U);
  constexpr std::uint32_t expected = 0xAAC4A0F5U;
  const std::string_view all = bytes;
  for (const std::size_t cut : {0U, 1U, 4095U, 4096U, 4097U, 77777U, 100003U}) {
    CAPTURE(cut);
    const auto [front, back] = std::pair(all.substr(0, cut), all.substr(cut));
    CHECK(Crc32().add(front).add(back).value() == expected);
    CHECK((Crc32::followed_by(Crc32().add(front).value(), back.size()) ^ Crc32().add(back).value()) == expected);
  }
}

}  // namespace test::crc32
