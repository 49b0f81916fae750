// The automatic bucket size.
#include "toy_run.hpp"

#include <accel/detail/step/bucket_size.hpp>

#include <cstddef>
#include <string>

namespace test::bucket_size {

constexpr std::size_t mib = std::size_t{1} << 20U;

TEST_CASE("the bucket size follows the latency, the bandwidth and the model") {
  std::size_t largest_tried = 0;
  const auto choose = [&](std::size_t total, double latency, double bandwidth, std::size_t most = SIZE_MAX) {
    return accel::detail::cheapest_bucket(total, most, [&](std::size_t bytes) {
      largest_tried = bytes;
      return latency + static_cast<double>(bytes) / bandwidth;
    });
  };
  CHECK(choose(4000 * mib, 500e-6, 150e9) == 512 * mib);  // Eight p5 nodes.
  CHECK(choose(250 * mib, 500e-6, 150e9) == 128 * mib);
  CHECK(choose(4000 * mib, 30e-6, 150e9) == 128 * mib);
  CHECK(choose(100 * mib, 12e-6, 3e9) == 2 * mib);
  CHECK(largest_tried == 8 * mib);
  CHECK(choose(4000 * mib, 500e-6, 150e9, 40 * mib) == 32 * mib);
  CHECK(largest_tried == 32 * mib);
  CHECK(choose(4000 * mib, 1e-3, 1e7) == mib / 2);  // The measuring stays short on a slow link.
  CHECK(choose(1000, 1e-3, 1e9, 500) == mib / 4);
}

TEST_CASE("all ranks get one automatic size, which is logged and changes no bit of a reproducible run") {
  const auto train = [](int ranks, bool automatic) {
    return train_toy(ranks,
                     {.ddp = {.buckets = {.automatic_bytes = automatic}, .sharded = true, .reproducible = true},
                      .sizes = {140'000, 300}},
                     1);
  };
  Floats weights;
  const std::string log = captured_log([&] { weights = train(3, true); });
  CHECK(log.find(" KiB suit these 3 ranks") != std::string::npos);
  CHECK((weights == train(1, false)));
}

TEST_CASE("an automatic size is refused beside a given one, or on some ranks only") {
  run_ranks(3, [](Group& group) {
    const auto build = [&](const accel::BucketOptions& options) {
      const Buckets buckets(group, {{.name = "w", .shape = {300'000}}}, options);
    };
    check_throws<accel::UsageError>([&] { build({.bytes = mib, .automatic_bytes = true}); },
                                    {"both `bytes` and `automatic_bytes`"});
    check_throws<accel::MismatchError>([&] { build({.automatic_bytes = group.is_main()}); },
                                       {"the bucket size is automatic", "the bucket size is fixed"});
  });
}

}  // namespace test::bucket_size
