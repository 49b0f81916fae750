#include "training.hpp"

#include <thread>

namespace test::buckets {

using accel::DataType;
using accel::ReduceOp;

/// The sum over ranks of `pattern`, keyed by rank, step and parameter.
Floats summed_pattern(const Group& group, std::size_t size, std::size_t step, std::size_t p) {
  Floats sum(size);
  for (std::size_t rank = 0; rank < size_of(group); ++rank) sum = plus(sum, pattern(size, {rank, step, p}));
  return sum;
}

template <class T>
void check_mean(Group& group, const accel::BucketOptions& options, float tolerance) {
  const Indices sizes{1, 0, 33, 8200, 7};
  Model model = Model::zeros(group, sizes);
  Buckets buckets(group, model.parameters, options);
  for (std::size_t step = 0; step < 2; ++step) {
    buckets.begin_pass();
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const std::size_t p = (2 * i + rank_of(group) + step) % sizes.size();  // Each rank has an order of its own.
      model.add(buckets.grad<T>(p), pattern(sizes[p], {rank_of(group), step, p}));
      buckets.ready(p);
    }
    buckets.finish();
    double squares = 0;
    for (std::size_t p = 0; p < sizes.size(); ++p) {
      const Floats mean = times(summed_pattern(group, sizes[p], step, p), 1 / static_cast<float>(group.size()));
      const Floats found = read(group, buckets.grad<T>(p), sizes[p]);
      check_close(found, mean, tolerance);
      if (p == 2) check_same_on_all_ranks(group, found);
      for (const float value : mean) squares += static_cast<double>(value * value);
    }
    CHECK(buckets.report().norm == doctest::Approx(std::sqrt(squares)).epsilon(tolerance));
    CHECK(buckets.report().finite);
    CHECK(buckets.report().unmarked.empty());
    buckets.clear();
  }
}

TEST_CASE("GradientBuckets averages gradients that each rank marks in another order") {
  on_every_rank_count([](Group& group) { check_mean<float>(group, {.bytes = 256}, 1e-6F); });
  run_ranks(3, [](Group& group) { check_mean<float>(group, {}, 1e-6F); });
}

TEST_CASE("gradients may be stored, or only sent, in 16 bits") {
  run_ranks(3, [](Group& group) {
    check_mean<accel::half>(group, {.bytes = 256, .gradient_type = DataType::f16}, 2e-3F);
    check_mean<accel::bfloat16>(group, {.bytes = 256, .gradient_type = DataType::bf16}, 2e-2F);
    check_mean<float>(group, {.bytes = 256, .wire_type = DataType::f16}, 2e-3F);
    check_mean<float>(group, {.bytes = 256, .wire_type = DataType::bf16}, 1e-6F);  // Whole numbers, summed exactly.
  });
}

TEST_CASE("a 16-bit wire rounds as its type does, and a sum stays a sum") {
  run_ranks(2, [](Group& group) {
    for (const auto& [wire, sum] :
         {std::pair{DataType::f32, 2 + 0x1p-9F + 0x1p-15F}, {DataType::f16, 2 + 0x1p-9F}, {DataType::bf16, 2.0F}}) {
      Model model = Model::zeros(group, {1});
      Buckets buckets(group, model.parameters, {.wire_type = wire}, ReduceOp::sum);
      model.add(buckets.grad(0), {1 + 0x1p-10F + 0x1p-16F});
      buckets.finish();
      CHECK(read(group, buckets.grad(0), 1) == Floats{sum});
    }
  });
}

TEST_CASE("buckets go in order as they fill, a small one first, and accumulation sends nothing") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {32, 32, 32, 32, 32});
    Buckets buckets(group, model.parameters, {.bytes = 256, .first_bytes = 128}, ReduceOp::sum);
    REQUIRE(buckets.bucket_count() == 3);  // {4}, {3, 2} and {1, 0}.
    const std::uint64_t start = calls_made(group);
    const auto sent_after = [&](std::size_t p) {
      model.add(buckets.grad(p), Floats(32, 1));
      buckets.ready(p);
      return calls_made(group) - start;
    };
    buckets.begin_pass({.last = false});
    for (std::size_t p = 0; p < 5; ++p) CHECK(sent_after(p) == 0);
    buckets.begin_pass();
    CHECK(sent_after(4) == ballot + 1);
    CHECK(sent_after(0) == ballot + 1);
    CHECK(sent_after(1) == ballot + 1);  // Its bucket is full, and waits its turn.
    CHECK(sent_after(3) == ballot + 1);
    CHECK(sent_after(2) == ballot + 3);
    buckets.finish();
    CHECK(calls_made(group) - start == ballot + 4);
    for (std::size_t p = 0; p < 5; ++p) CHECK(read(group, buckets.grad(p), 32) == Floats(32, 4));
  });
}

TEST_CASE("a declared backward order decides which bucket goes first") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {32, 32, 32});
    Buckets buckets(group, model.parameters, {.bytes = 128, .backward_order = {1, 0, 2}});
    std::uint64_t expected = calls_made(group) + ballot;
    buckets.begin_pass();
    for (const std::size_t p : {1U, 0U, 2U}) {
      buckets.ready(p);
      CHECK(calls_made(group) == ++expected);
    }
    buckets.finish();
  });
}

TEST_CASE("a gradient that one rank leaves out counts as zero, never as the last step's") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {32, 32, 32});
    Buckets buckets(group, model.parameters, {.bytes = 128}, ReduceOp::sum);
    REQUIRE(buckets.bucket_count() == 3);
    for (int step = 0; step < 4; ++step) {
      const bool odd = step % 2 == 1;
      buckets.begin_pass();
      for (const std::size_t p : group.is_main() ? Indices{2, 1, 0} : odd ? Indices{0, 2} : Indices{0, 1, 2}) {
        model.add(buckets.grad(p), Floats(32, group.is_main() ? 1 : 10));
        buckets.ready(p);
      }
      buckets.finish();
      CHECK(read(group, buckets.grad(0), 32) == Floats(32, 11));
      CHECK(read(group, buckets.grad(1), 32) == Floats(32, odd ? 1 : 11));
      CHECK(buckets.report().unmarked.empty());
      buckets.clear();
    }
  });
}

TEST_CASE("the report lists the parameters that no rank marked, but not frozen ones") {
  run_ranks(3, [](Group& group) {
    Model model = Model::zeros(group, {3, 3, 3, 3, 3});
    model.parameters[4].frozen = true;
    Buckets buckets(group, model.parameters);
    if (group.rank() != 0) {  // Rank 0 makes no pass at all.
      buckets.begin_pass({.last = false});
      buckets.ready(rank_of(group));
      buckets.ready(4);
      buckets.begin_pass();
    }
    buckets.finish();
    CHECK(buckets.report().unmarked == Indices{0, 3});
    buckets.clear();
    buckets.finish();
    CHECK(buckets.report().unmarked == Indices{0, 1, 2, 3});
  });
}

TEST_CASE("tied parameters share a gradient, which waits for both marks") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {32, 32, 32});
    model.parameters[2].data = model.data(0);
    model.parameters[2].shape = {4, 8};
    Buckets buckets(group, model.parameters, {.bytes = 128}, ReduceOp::sum);
    REQUIRE(buckets.grad(2) == buckets.grad(0));
    const std::uint64_t start = calls_made(group);
    buckets.begin_pass();
    for (const std::size_t p : {2U, 1U, 0U}) {
      model.add(buckets.grad(p), Floats(32, static_cast<float>(p + 1)));
      buckets.ready(p);
      CHECK(calls_made(group) - start == (p == 2 ? 0 : ballot + 2 - p));
    }
    buckets.finish();
    CHECK(read(group, buckets.grad(0), 32) == Floats(32, 8));
  });
}

TEST_CASE("the user's gradients are reduced in place, whatever their layout on each rank") {
  for (const DataType wire : {DataType::f32, DataType::bf16}) {
    run_ranks(3, [wire](Group& group) {
      constexpr std::size_t size = 11;
      const Indices places = std::vector<Indices>{{1, 12, 23, 40}, {34, 23, 12, 1}, {45, 1, 12, 30}}[rank_of(group)];
      Floats expected(60, -1);  // What lies between the gradients is not accel's.
      auto memory = to_device(group, expected);
      Model model = Model::zeros(group, {size, size, size, size, size});
      for (std::size_t p = 0; p < 4; ++p) model.parameters[p] = {"own", {size}, {}, memory.data() + places[p]};
      Buckets buckets(group, model.parameters, {.wire_type = wire}, ReduceOp::sum);
      const auto expect = [&](std::size_t p, const Floats& values) {
        std::copy(values.begin(), values.end(), expected.data() + places[p]);
      };

      buckets.begin_pass();
      for (std::size_t p = 0; p < 5; ++p) {
        model.add(buckets.grad(p), pattern(size, {rank_of(group), 0, p}));
        buckets.ready(p, p < 4 ? memory.data() + places[p] : buckets.grad(p));
        if (p < 4) expect(p, summed_pattern(group, size, 0, p));
      }
      buckets.finish();
      CHECK(group.to_host(memory) == expected);
      CHECK(read(group, buckets.grad(4), size) == summed_pattern(group, size, 0, 4));

      buckets.clear();
      for (std::size_t p = 0; p < 4; ++p) expect(p, Floats(size));
      CHECK(group.to_host(memory) == expected);
    });
  }
}

TEST_CASE("gradients may be written on other streams, and marked from other threads") {
  run_ranks(2, [](Group& group) {
    constexpr std::size_t size = 1000;
    const auto source = to_device(group, pattern(size, {rank_of(group)}));
    std::vector<Group::Stream> streams;
    streams.reserve(3);
    for (int p = 0; p < 3; ++p) streams.push_back(group.device().make_stream(accel::StreamUse::compute));
    Model model = Model::zeros(group, {size, size, size});
    Buckets buckets(group, model.parameters, {.bytes = 4096}, ReduceOp::sum);
    group.synchronize();
    buckets.begin_pass();
    std::vector<std::thread> threads;
    threads.reserve(3);
    for (std::size_t p = 0; p < 3; ++p) {
      threads.emplace_back([&, p] {
        streams[p].copy(buckets.grad(p), source.data(), size * sizeof(float));
        buckets.ready(p, streams[p]);
      });
    }
    for (std::thread& thread : threads) thread.join();
    buckets.finish();
    for (std::size_t p = 0; p < 3; ++p) CHECK(read(group, buckets.grad(p), size) == summed_pattern(group, size, 0, 0));
  });
}

}  // namespace test::buckets
