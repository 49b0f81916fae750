#include "suite.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace test::uploads {

TEST_CASE("uploads of any size arrive in order, though their source is reused at once and the ring wraps") {
  run_ranks(rank_counts().front(), [](Group& group) {
    for (const std::size_t ring : {1U, 1000U, 1U << 20U}) {
      constexpr std::size_t room = 700;
      const std::vector<std::size_t> sizes{1, 0, 63, 700, 5, 64, 333, 2, 699};
      DeviceBuffer<std::uint16_t> batch(group.device(), room);
      DeviceBuffer<std::uint16_t> seen(group.device(), sizes.size() * room);
      std::vector<std::uint16_t> host(room);
      std::vector<std::uint16_t> latest(room);
      std::vector<std::uint16_t> expected;
      {
        accel::Uploader uploader(group, ring);
        for (const std::size_t size : sizes) {
          for (std::size_t i = 0; i < size; ++i) latest[i] = host[i] = static_cast<std::uint16_t>(size * 7 + i);
          uploader.copy(std::span(host.data(), size), batch);
          std::fill(host.begin(), host.end(), 9);
          group.stream().copy(seen.data() + expected.size(), batch.data(), room * sizeof(std::uint16_t));
          expected.insert(expected.end(), latest.begin(), latest.end());
        }
      }
      CHECK(group.to_host(seen) == expected);
    }
  });
}

TEST_CASE("an Uploader takes bytes and structs, and refuses what does not fit") {
  struct Token {
    std::int32_t id;
    float weight;
  };
  run_ranks(rank_counts().front(), [](Group& group) {
    DeviceBuffer<Token> tokens(group.device(), 3);
    DeviceBuffer<std::byte> bytes(group.device(), 2);
    accel::Uploader uploader(group);
    uploader.copy(std::vector<Token>{{7, 1}, {8, 2}}, tokens.device_span().subspan(1, 2));
    uploader.copy(std::array{std::byte{1}, std::byte{2}}, bytes);
    CHECK((group.to_host(tokens)[0].id == 0 && group.to_host(tokens)[2].id == 8));
    CHECK(group.to_host(bytes)[1] == std::byte{2});
    check_throws<accel::UsageError>([&] { uploader.copy(std::vector<Token>(4), tokens); }, {"4 items and room for 3"});
    check_throws<accel::UsageError>([&] { (void)accel::Uploader(group, 0); }, {"ring of 0 bytes"});
  });
}

TEST_CASE("an Uploader follows the group to another stream") {
  run_ranks(rank_counts().front(), [](Group& group) {
    DeviceBuffer<int> values(group.device(), 2);
    accel::Uploader uploader(group);
    uploader.copy(std::array{1, 2}, values);
    group.set_stream(group.device().make_stream(accel::StreamUse::communication));
    uploader.copy(std::array{3}, values);
    CHECK(group.to_host(values) == std::vector{3, 2});
  });
}

}  // namespace test::uploads
