#include <sweep/fit.hpp>
#include <sweep/pattern.hpp>
#include <sweep/sweep.hpp>

#include <doctest/doctest.h>

#include <functional>

namespace {

using bench::DataType;
using bench::ReduceOp;

/// A world of one, whose all_reduce is a copy and then `spoil`.
struct Alone : bench::Engine {
  std::function<void(const bench::Request&)> spoil = [](const bench::Request&) {};

  bench::Site site() override { return {0, 1, "a test"}; }
  void barrier() override {}
  double combine(double value, ReduceOp /*op*/) override { return value; }
  std::vector<std::vector<double>> gather(const std::vector<double>& mine) override { return {mine}; }
  void start(const bench::Request& r) override {
    std::memmove(r.receive, r.send, r.count * size_of(r.type));
    spoil(r);
  }
};

bench::SweepOptions one_size(std::size_t bytes) {
  bench::SweepOptions options;
  options.sizes = {options.max_bytes = bytes};
  options.iterations = 1;
  return options;
}

float element(const std::vector<std::byte>& bytes, std::size_t i) {
  accel::bfloat16 value;
  std::memcpy(&value, &bytes[2 * i], 2);
  return value;
}

}  // namespace

TEST_CASE("the check counts each wrong element, out of place and in place") {
  const auto options = one_size(3'000'000);
  Alone engine;
  CHECK(run_sweep(options, engine).wrong == 0);
  engine.spoil = [](const bench::Request& r) {
    for (const std::size_t i : {std::size_t{0}, r.count / 2, r.count - 1}) r.receive[4 * i] ^= std::byte{1};
  };
  CHECK(run_sweep(options, engine).wrong == 6);
}

TEST_CASE("the check notices a call that did nothing") {
  struct Idle : Alone {
    void start(const bench::Request& /*request*/) override {}
  } engine;
  CHECK(run_sweep(one_size(400), engine).wrong == 100);  // In place, nothing is the right answer for one rank.
}

TEST_CASE("the check's inputs reduce exactly on many ranks, even with every partial result rounded to bf16") {
  constexpr std::size_t count = 50;
  for (const int ranks : {2, 3, 6, 24, 512}) {
    for (const ReduceOp op : {ReduceOp::sum, ReduceOp::product, ReduceOp::mean}) {
      const bench::Pattern pattern(DataType::bf16, op, ranks, 7);
      const float share = accel::bfloat16(op == ReduceOp::mean ? 1.0F / static_cast<float>(ranks) : 1.0F);
      std::vector<accel::bfloat16> total(count, accel::bfloat16(op == ReduceOp::product ? 1.0F : 0.0F));
      for (int rank = ranks - 1; rank >= 0; --rank) {
        const auto input = pattern.input(rank, count);
        for (std::size_t i = 0; i < count; ++i) {
          const float next = accel::bfloat16(element(input, i) * share);
          total[i] = accel::bfloat16(op == ReduceOp::product ? total[i] * next : total[i] + next);
        }
      }
      Alone engine;
      CAPTURE(ranks);
      CHECK(count_wrong(engine, reinterpret_cast<const std::byte*>(total.data()), 2 * count,
                        pattern.reduction(0, count), 2, pattern.tolerance()) == 0);
    }
  }
}

TEST_CASE("the fit recovers latency and bandwidth, and refuses a sweep that shows only one of them") {
  const auto sweep = [](int least, int most) {
    std::vector<bench::Sample> samples;
    for (int power = least; power <= most; ++power) {
      samples.push_back({std::ldexp(1, power), 20e-6 + std::ldexp(1, power) / 100e9});
    }
    return bench::fit(samples);
  };
  const auto line = sweep(3, 30);
  REQUIRE(line);
  CHECK(line->latency * 1e6 == doctest::Approx(20));
  CHECK(line->bandwidth == doctest::Approx(100e9));
  CHECK(static_cast<double>(line->bucket_bytes()) == doctest::Approx(18e6));
  CHECK(!sweep(3, 12));
  CHECK(!sweep(25, 30));
  CHECK(!sweep(25, 25));
}
