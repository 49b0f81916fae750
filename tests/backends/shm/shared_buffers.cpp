// On Shm a group's buffers are shared memory, which collectives use where it lies.
#include <suite/training.hpp>

#include <accel/detail/comm/shm/engine.hpp>

#include <sys/resource.h>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

namespace test::shared_buffers {

bool is_shared(const void* data) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t first = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::istringstream(line) >> std::hex >> first >> dash >> end;
    if (reinterpret_cast<std::uintptr_t>(data) - first < end - first) return line.find("memfd:accel") != line.npos;
  }
  return false;
}

TEST_CASE("gradients and sharded weights are in shared memory, which goes with the model") {
  run_ranks(2, [](Group& group) {
    const float* gradient = nullptr;
    {
      const Ddp ddp(group, {{.name = "w", .shape = {50'000}, .working_type = accel::DataType::f32}}, {.sharded = true});
      gradient = ddp.grad(0);
      CHECK(is_shared(gradient));
      CHECK(is_shared(ddp.weights(0)));
    }
    CHECK_FALSE(is_shared(gradient));
  });
}

TEST_CASE("ranks go direct only when all name the same places of one buffer") {
  run_ranks(3, [](Group& group) {
    using accel::detail::Rounds;
    accel::detail::GroupContext& context = group.executor().context();
    const accel::detail::SharedRegion region(context, Rounds::region_bytes(3));
    Rounds rounds(context, region.data(), rank_of(group), 3);
    accel::detail::DirectCollectives direct(context, rounds, group.device().simd());
    const auto memory = direct.buffers().allocate(40'000, 40'000);
    auto* const values = static_cast<float*>(memory.get());
    const auto goes_direct = [&](const float* data, std::size_t bytes) {
      return direct.all_reduce({.type = accel::DataType::f32}, {data, bytes}, {data, bytes});
    };
    values[9999] = 1;
    CHECK(goes_direct(values, 40'000));
    CHECK(values[9999] == 3);
    CHECK(goes_direct(values + 7, 100));
    CHECK_FALSE(goes_direct(values + rank_of(group), 100));
    CHECK_FALSE(goes_direct(values + 1, 40'000));
    CHECK_FALSE(goes_direct(group.is_main() ? Floats(25).data() : values, 100));
    CHECK(values[9999] == 3);
  });
}

TEST_CASE("a rank that has given up a call is neither read nor written") {
  std::atomic<bool> gave_up = false;
  std::atomic<bool> tried = false;
  const auto body = [&](Group& group) {
    using accel::detail::Rounds;
    accel::detail::GroupContext& context = group.executor().context();
    const accel::detail::SharedRegion region(context, Rounds::region_bytes(2));
    Rounds rounds(context, region.data(), rank_of(group), 2);
    accel::detail::DirectCollectives direct(context, rounds, group.device().simd());
    const auto memory = direct.buffers().allocate(4096, 4096);
    auto* const values = static_cast<float*>(memory.get());
    values[1023] = 1;
    group.barrier();
    if (!group.is_main()) {
      context.job().fail("it is late.");
      gave_up.wait(false);
    }
    CHECK_THROWS_AS(direct.all_reduce({.type = accel::DataType::f32}, {values, 4096}, {values, 4096}), accel::JobError);
    (group.is_main() ? gave_up : tried) = true;
    (group.is_main() ? gave_up : tried).notify_all();
    tried.wait(false);
    CHECK(values[1023] == 1);
    context.job().check();
  };
  CHECK_THROWS_AS(accel::launch_threads<Backend>(2, body), accel::JobError);
}

TEST_CASE("under a limit that shared memory would break or evade, a buffer is plain memory") {
  for (const auto resource : {RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_DATA}) {
    rlimit before{};
    ::getrlimit(resource, &before);
    run_ranks(2, [&](Group& group) {
      const rlimit lower{resource == RLIMIT_FSIZE ? rlim_t{1} << 20U : rlim_t{1} << 60U, before.rlim_max};
      group.main_first([&] { ::setrlimit(resource, &lower); });
      auto buffer = group.make_buffer<float>(200'000);
      group.main_first([&] { ::setrlimit(resource, &before); });
      CHECK_FALSE(is_shared(buffer.data()));
      buffer.data()[199'999] = 1;
      group.all_reduce(buffer);
      CHECK(buffer.data()[199'999] == 2);
    });
  }
}

}  // namespace test::shared_buffers
