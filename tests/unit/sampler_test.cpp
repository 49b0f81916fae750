#include <support/captured_log.hpp>
#include <support/errors.hpp>
#include <support/oracle.hpp>

#include <accel/core/random.hpp>
#include <accel/data/eval_shard.hpp>
#include <accel/data/sampler.hpp>
#include <accel/data/torch_order.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace test::sampler {

using accel::DistributedSampler;
using accel::SamplerOptions;
using Samples = std::vector<std::size_t>;

/// The batches of one step, those of rank 0 first.
std::vector<Samples> batches_of(const std::vector<DistributedSampler>& job, std::size_t step) {
  std::vector<Samples> batches;
  for (const DistributedSampler& sampler : job) {
    for (const auto& batch : sampler.step(step)) batches.push_back(batch.indices());
  }
  return batches;
}

Samples joined(const std::vector<Samples>& lists) {
  Samples all;
  for (const Samples& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Samples order_of(const std::vector<DistributedSampler>& job, std::size_t epoch) {
  std::vector<Samples> steps;
  for (const auto& step : job[0].epoch(epoch)) steps.push_back(joined(batches_of(job, step.index())));
  return joined(steps);
}

Samples sorted(Samples samples) {
  std::sort(samples.begin(), samples.end());
  return samples;
}

Samples first(std::size_t count) {
  Samples samples(count);
  std::iota(samples.begin(), samples.end(), 0);
  return samples;
}

bool distinct(const Samples& samples) {
  const Samples list = sorted(samples);
  return std::adjacent_find(list.begin(), list.end()) == list.end();
}

/// Keeps the warnings about idle ranks out of the test's output.
std::vector<DistributedSampler> job_of(int ranks, const SamplerOptions& options) {
  std::vector<DistributedSampler> job;
  captured_log([&] {
    for (int rank = 0; rank < ranks; ++rank) job.emplace_back(rank, ranks, options);
  });
  return job;
}

void check_shares(const std::vector<DistributedSampler>& job, std::size_t index) {
  const SamplerOptions& options = job[0].options();
  const std::size_t most = options.micro_batch == 0 ? options.global_batch : options.micro_batch;
  Samples shares;
  for (const DistributedSampler& sampler : job) {
    const auto step = sampler.step(index);
    std::size_t samples = 0;
    for (std::size_t i = 0; i < step.size(); ++i) {
      CHECK((step[i].size() > 0 && step[i].size() <= most && step[i].is_last() == (i + 1 == step.size())));
      samples += step[i].size();
    }
    CHECK(step.size() == accel::detail::divide_up(samples, most));
    shares.push_back(options.fixed_micro_batches ? step.size() : samples);
  }
  CHECK(sorted(shares).back() - sorted(shares).front() <= 1);
}

TEST_CASE("for any settings a step is the same on any rank count, evenly shared, and an epoch has each sample once") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    const accel::KeyedRandom random({.seed = seed});
    auto draw = [&, position = 0U](std::size_t limit) mutable { return random.bits(position++) % limit; };
    SamplerOptions options{1 + draw(150), 1 + draw(40), draw(12), seed, draw(4) != 0};
    options.drop_last = draw(3) == 0 && options.size >= options.global_batch;
    options.fixed_micro_batches = draw(2) == 0 && options.micro_batch > 0;
    const auto job = job_of(static_cast<int>(2 + draw(9)), options);
    const auto alone = job_of(1, options);
    const std::size_t epoch = draw(5);

    for (const auto& step : alone[0].epoch(epoch)) {
      const auto batches = batches_of(job, step.index());
      CHECK(joined(batches) == joined(batches_of(alone, step.index())));
      if (options.fixed_micro_batches) CHECK(batches == batches_of(alone, step.index()));
      CHECK(step.global_size() == joined(batches).size());
      CHECK(step.epoch() == epoch);
      CHECK(step.ends_epoch() == (alone[0].step(step.index() + 1).epoch() != epoch));
      check_shares(job, step.index());
    }
    const Samples order = order_of(job, epoch);
    CHECK(order.size() == options.size - (options.drop_last ? options.size % options.global_batch : 0));
    CHECK((distinct(order) && sorted(order).back() < options.size));
    if (!options.shuffle) CHECK(order == first(order.size()));
  }
}

TEST_CASE("1,001 samples on 4 ranks take 26 steps on every rank, and three ranks are empty in the last") {
  const auto job = job_of(4, {.size = 1001, .global_batch = 40});
  for (const DistributedSampler& sampler : job) CHECK(sampler.epoch(0).size() == 26);
  CHECK(batches_of(job, 24).size() == 4);
  CHECK(batches_of(job, 25).size() == 1);
  CHECK(sorted(order_of(job, 0)) == first(1001));
}

TEST_CASE("the order depends on the seed and the epoch, and not on what a sampler or its copy did before") {
  const auto job = job_of(2, {.size = 100, .global_batch = 10, .seed = 1});
  const std::vector<Samples> backwards{order_of(job, 2), order_of(job, 1), order_of(job, 0)};
  for (std::size_t epoch = 0; epoch < 3; ++epoch) {
    CHECK(order_of({job.begin(), job.end()}, epoch) == backwards[2 - epoch]);
    CHECK(backwards[epoch] != backwards[(epoch + 1) % 3]);
    CHECK(backwards[epoch] != order_of(job_of(2, {.size = 100, .global_batch = 10, .seed = 2}), 0));
  }
}

// Checkpoints store only a step number, so a change here would make old ones repeat and skip samples.
TEST_CASE("the order never changes") {
  CHECK(order_of(job_of(1, {.size = 10, .global_batch = 4, .seed = 7}), 3) == Samples{4, 1, 5, 8, 6, 3, 2, 7, 0, 9});
  CHECK(joined(batches_of(job_of(1, {.size = 10'000'000'000, .global_batch = 3}), 5)) ==
        Samples{1437799569, 6081222092, 9646204809});
}

TEST_CASE("every sample is as likely at every position") {
  constexpr std::size_t size = 10;
  constexpr std::size_t epochs = 2000;
  const auto job = job_of(1, {.size = size, .global_batch = size});
  std::vector<double> counts(size * size);
  for (std::size_t epoch = 0; epoch < epochs; ++epoch) {
    const Samples order = order_of(job, epoch);
    for (std::size_t position = 0; position < size; ++position) ++counts[position * size + order[position]];
  }
  constexpr double expected = double{epochs} / size;
  double chi_squared = 0;
  for (const double count : counts) chi_squared += (count - expected) * (count - expected) / expected;
  CHECK(chi_squared < 150);  // A fair shuffle gives 90, give or take 14.
}

TEST_CASE("10^10 samples need no memory, and any step is reached at once") {
  static_assert(std::is_nothrow_copy_constructible_v<DistributedSampler>);
  constexpr std::size_t size = 10'000'000'000;
  const auto job = job_of(3, {.size = size, .global_batch = 3000, .micro_batch = 512});
  REQUIRE(job[0].steps_per_epoch() == 3'333'334);
  const std::size_t last = 1000 * job[0].steps_per_epoch() - 1;
  const Samples samples = sorted(joined({joined(batches_of(job, last - 1)), joined(batches_of(job, last))}));
  CHECK(job[0].step(last).epoch() == 999);
  CHECK(samples.size() == 4000);
  CHECK(distinct(samples));
  CHECK((samples.front() < size / 100 && samples.back() > size / 100 * 99 && samples.back() < size));
}

TEST_CASE("a run resumed on other rank counts goes on at the next unseen sample") {
  const SamplerOptions options{.size = 24, .global_batch = 4};
  std::vector<Samples> seen;
  for (const int ranks : {1, 2, 2, 3, 3, 3}) seen.push_back(joined(batches_of(job_of(ranks, options), seen.size())));
  CHECK(sorted(joined(seen)) == first(24));
  CHECK(job_of(1, options)[0].steps(4, 9)[3].index() == 7);
  CHECK(job_of(1, options)[0].steps(9, 4).empty());
}

TEST_CASE("the sampler warns, on rank 0 alone, when ranks will be idle") {
  const auto warning = [](int rank, int ranks, const SamplerOptions& options) {
    return captured_log([&] { DistributedSampler(rank, ranks, options); });
  };
  const SamplerOptions fixed{.size = 99, .global_batch = 32, .micro_batch = 8, .fixed_micro_batches = true};
  check_mentions(warning(0, 3, fixed), {"4 micro-batches for 3 ranks", "2 will be idle for part"});
  check_mentions(warning(0, 8, {.size = 99, .global_batch = 5}), {"5 samples for 8 ranks", "3 will be idle."});
  CHECK(warning(1, 3, fixed).empty());
  CHECK(warning(0, 2, fixed).empty());
  CHECK(warning(0, 3, {.size = 99, .global_batch = 32}).empty());
}

TEST_CASE("the sampler refuses settings that cannot work, and says which") {
  const auto refused = [](int rank, int ranks, const SamplerOptions& options, std::string_view why) {
    check_throws<accel::UsageError>([&] { DistributedSampler(rank, ranks, options); }, {why});
  };
  refused(4, 1, {.size = 9, .global_batch = 3}, "rank 4 of 1");
  refused(0, 1, {.size = 0, .global_batch = 3}, "size 0");
  refused(0, 1, {.size = 9, .global_batch = 0}, "global_batch 0");
  refused(0, 1, {.size = 9, .global_batch = static_cast<std::size_t>(-1)}, "negative");
  refused(0, 1, {.size = 2, .global_batch = 3, .drop_last = true}, "drop_last leaves no step");
  refused(0, 1, {.size = 9, .global_batch = 3, .fixed_micro_batches = true}, "needs a micro_batch");
}

TEST_CASE("torch_sampler_order gives what PyTorch's DistributedSampler gave") {
  const auto cases = oracle_cases("sampler");
  REQUIRE(cases.size() == 18);
  for (const auto& c : cases) {
    const accel::TorchSamplerOptions options{c["size"], c["seed"], c["epoch"], c["shuffle"], c["drop_last"]};
    const auto shards = c["shards"].get<std::vector<Samples>>();
    for (std::size_t rank = 0; rank < shards.size(); ++rank) {
      INFO("rank ", rank, " of ", shards.size(), ", size ", options.size);
      CHECK(accel::torch_sampler_order(static_cast<int>(rank), c["ranks"], options) == shards[rank]);
    }
  }
  check_throws<accel::UsageError>([] { accel::torch_sampler_order(0, 1, {.size = 10'000'000'000}); }, {"at most"});
}

TEST_CASE("evaluation shards hold each sample once, in batches that do not depend on the rank count") {
  for (const std::size_t size : {0U, 1U, 10U, 37U}) {
    for (const int ranks : {1, 3, 8}) {
      std::vector<Samples> whole;
      std::vector<Samples> batches;
      for (int rank = 0; rank < ranks; ++rank) {
        const accel::EvalShard shard(rank, ranks, size, 4);
        whole.push_back(shard.indices());
        CHECK(shard.batches().size() == accel::EvalShard(0, ranks, size, 4).batches().size());
        for (const auto& turn : shard.batches()) batches.push_back(turn.indices());
      }
      CHECK(sorted(joined(whole)) == first(size));
      CHECK(joined(batches) == joined(whole));
      for (const Samples& batch : batches) {
        if (!batch.empty()) CHECK((batch[0] % 4 == 0 && batch.back() + 1 == std::min(batch[0] + 4, size)));
      }
    }
  }
}

}  // namespace test::sampler
