// A group's buffers and the automatic bucket size, as a released program may have used them. Add to this file, and
// never change what is in it.
#include <accel/ddp.hpp>

#include <doctest/doctest.h>

TEST_CASE("a group's buffer, and buckets of an automatic size") {
  accel::launch_threads<accel::Shm>(2, [](accel::ProcessGroup<accel::Shm>& group) {
    accel::Buffer<float, accel::Cpu> values = group.make_buffer<float>(10'000);
    values.data()[5] = 1;
    group.all_reduce(values);
    CHECK(values.data()[5] == 2);

    const accel::GradientBuckets buckets(group, {{"weights", {10}}}, {.automatic_bytes = true});
    CHECK(buckets.bucket_count() == 1);
  });
}
