#include <support/captured_log.hpp>
#include <support/errors.hpp>

#include <accel/data/sampler.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <thread>
#include <vector>

namespace test::token_budget {

using accel::DistributedSampler;
using accel::SamplerOptions;
using accel::TokenBudget;
using accel::detail::SamplerOrigin;
using Numbers = std::vector<std::size_t>;
using Job = std::vector<DistributedSampler>;

/// Mostly short, with some of 0 and a few of up to 100.
Numbers some_lengths(std::size_t count) {
  Numbers lengths(count);
  for (std::size_t i = 0; i < count; ++i) lengths[i] = accel::detail::mix(i) % (i % 7 == 0 ? 101 : 20);
  return lengths;
}

Job job_of(int ranks, const SamplerOptions& options, const TokenBudget& budget) {
  Job job;
  (void)captured_log([&] {
    for (int rank = 0; rank < ranks; ++rank) job.emplace_back(rank, ranks, options, budget);
  });
  return job;
}

std::vector<Numbers> passes_of(const Job& job, std::size_t step) {
  std::vector<Numbers> passes;
  for (const DistributedSampler& sampler : job) {
    for (const auto& batch : sampler.step(step)) passes.push_back(batch.indices());
  }
  std::sort(passes.begin(), passes.end());
  return passes;
}

Numbers samples_of(const Job& job, std::size_t first, std::size_t last) {
  Numbers all;
  for (std::size_t step = first; step < last; ++step) {
    for (const Numbers& pass : passes_of(job, step)) all.insert(all.end(), pass.begin(), pass.end());
  }
  std::sort(all.begin(), all.end());
  return all;
}

std::size_t tokens_of(const Numbers& samples, const TokenBudget& budget) {
  std::size_t tokens = 0;
  for (const std::size_t sample : samples) tokens += budget.lengths[sample];
  return tokens;
}

Numbers all_below(std::size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

TEST_CASE("steps by tokens are within a sample of the mean, cover each epoch once, and ignore the rank count") {
  for (const std::size_t step_tokens : {100U, 333U, 1'000'000U}) {
    const TokenBudget budget{some_lengths(211), step_tokens};
    const std::size_t total = tokens_of(all_below(211), budget);
    const std::size_t steps = (total + step_tokens - 1) / step_tokens;
    const Job one = job_of(1, {.seed = 5}, budget);
    const Job seven = job_of(7, {.micro_batch = 2, .seed = 5}, budget);
    REQUIRE(one[0].steps_per_epoch() == steps);
    for (const std::size_t epoch : {2U, 0U, 1U}) {
      CHECK(samples_of(seven, epoch * steps, (epoch + 1) * steps) == all_below(211));
      for (const auto& step : seven[6].epoch(epoch)) {
        const Numbers samples = samples_of(one, step.index(), step.index() + 1);
        CHECK(samples == samples_of(seven, step.index(), step.index() + 1));
        CHECK((step.global_size() == samples.size() && !samples.empty()));
        CHECK(step.global_tokens() == tokens_of(samples, budget));
        CHECK((step.global_tokens() <= total / steps + 101 && step.global_tokens() + 101 >= total / steps));
        CHECK((step.epoch() == epoch && step.ends_epoch() == step.is_last()));
      }
    }
    if (steps > 1) CHECK(samples_of(one, 0, 1) != samples_of(one, steps, steps + 1));
  }
}

TEST_CASE("no step is empty, whatever the lengths") {
  for (const Numbers& lengths : {Numbers{9, 9, 9}, {0, 0, 0}, {1, 1, 1, 9, 9, 9}, {9, 9, 9, 1, 0, 0}, {5}}) {
    const Job job = job_of(2, {.shuffle = false}, {lengths, 9});
    for (const auto& step : job[0].epoch(0)) CHECK(step.global_size() > 0);
    CHECK(samples_of(job, 0, job[0].steps_per_epoch()) == all_below(lengths.size()));
  }
}

TEST_CASE("ranks are apart by at most a sample or a fixed pass, and passes keep both limits") {
  const TokenBudget budget{some_lengths(500), 1500, 120};
  for (const bool fixed : {false, true}) {
    const SamplerOptions options{.micro_batch = 9, .fixed_micro_batches = fixed};
    const Job one = job_of(1, options, budget);
    for (const int ranks : {2, 3, 8}) {
      const Job job = job_of(ranks, options, budget);
      for (std::size_t step = 0; step < 8; ++step) {
        Numbers loads;
        std::size_t unit = 0;
        for (const DistributedSampler& sampler : job) {
          loads.push_back(0);
          std::size_t previous = SIZE_MAX;
          for (const auto& batch : sampler.step(step)) {
            const std::size_t tokens = tokens_of(batch.indices(), budget);
            CHECK((tokens <= 120 && batch.size() <= 9 && batch.size() > 0 && batch.is_fixed() == fixed));
            loads.back() += tokens;
            for (const std::size_t sample : batch.indices()) {
              unit = std::max(unit, fixed ? tokens : budget.lengths[sample]);
              if (!fixed) CHECK(budget.lengths[sample] <= std::exchange(previous, budget.lengths[sample]));
            }
          }
        }
        CHECK(std::ranges::max(loads) - std::ranges::min(loads) <= unit);
        if (fixed) CHECK(passes_of(job, step) == passes_of(one, step));
      }
    }
  }
}

TEST_CASE("a rank with a long sample gets fewer of the short ones") {
  const Job job = job_of(2, {.shuffle = false}, {{2, 2, 9, 2, 2, 1}, 18});
  CHECK(passes_of(job, 0) == std::vector<Numbers>{{0, 1, 3, 4, 5}, {2}});
}

TEST_CASE("what an origin leaves of an epoch is cut by its own tokens") {
  const TokenBudget budget{some_lengths(200), 100};
  Job job = job_of(1, {}, budget);
  for (std::size_t position = 10; position < 200; position += 10) {
    job[0].set_origin({7, 1, position});
    const std::size_t steps = job[0].epoch(1).size();
    CHECK(steps == (tokens_of(samples_of(job, 7, 7 + steps), budget) + 99) / 100);
  }
}

TEST_CASE("lengths without a budget for the step leave the plain sampler's steps") {
  for (const bool drop_last : {false, true}) {
    const SamplerOptions options{.size = 50, .global_batch = 12, .seed = 3, .drop_last = drop_last};
    const Job plain{{0, 1, options}};
    const Job job = job_of(3, options, {some_lengths(50)});
    CHECK(job[0].steps_per_epoch() == plain[0].steps_per_epoch());
    for (std::size_t step = 0; step < 12; ++step)
      CHECK(samples_of(job, step, step + 1) == samples_of(plain, step, step + 1));
    CHECK(plain[0].step(0).global_tokens() == 0);
  }
}

TEST_CASE("the steps and the text that checkpoints rely on stay as they are") {
  const Job job = job_of(1, {.shuffle = false, .fixed_micro_batches = true}, {{3, 1, 4, 1, 5, 9, 2, 6}, 16, 9});
  CHECK(passes_of(job, 0) == std::vector<Numbers>{{0, 1, 3}, {4, 2}});
  CHECK(passes_of(job, 1) == std::vector<Numbers>{{5}, {7, 6}});
  CHECK(accel::detail::describe_order(job[0]) ==
        "size = 8\nglobal_batch = 0\nseed = 0\nshuffle = 0\ndrop_last = 0\ntokens in a step = 16\n"
        "lengths = 31 tokens in 8 samples, with hash 6274138941442432088\n");
  CHECK(accel::detail::describe_order(DistributedSampler(0, 1, {.size = 8, .global_batch = 2})) ==
        "size = 8\nglobal_batch = 2\nseed = 0\nshuffle = 1\ndrop_last = 0\n");
}

TEST_CASE("indices outlive their sampler, and threads may ask for different epochs") {
  const TokenBudget budget{some_lengths(100), 300};
  const auto indices = DistributedSampler(0, 1, {}, budget).step(9)[0].indices();
  const DistributedSampler sampler(0, 1, {}, budget);
  std::vector<Numbers> found(4);
  std::vector<std::thread> threads;
  threads.reserve(found.size());
  for (Numbers& result : found) {
    threads.emplace_back([&] {
      for (std::size_t step = 40; step >= 9; --step) result = sampler.step(step)[0].indices();
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Numbers& result : found) CHECK(result == Numbers(indices));
}

TEST_CASE("from an origin, a sampler of any kind finishes the other's epoch and goes on with whole ones") {
  const Numbers lengths = some_lengths(60);
  const std::vector<Job> kinds{{{0, 2, {.size = 60, .global_batch = 7}}, {1, 2, {.size = 60, .global_batch = 7}}},
                               job_of(3, {.global_batch = 11}, {lengths}),
                               job_of(2, {}, {lengths, 150})};
  for (const Job& before : kinds) {
    const std::size_t epoch_start = before[0].steps_per_epoch();
    const SamplerOrigin origin = before[0].start_of(epoch_start + 2);
    Numbers seen = samples_of(before, epoch_start, origin.step);
    REQUIRE(origin == SamplerOrigin{epoch_start + 2, 1, seen.size()});
    for (Job after : kinds) {
      const Job unmoved = after;
      for (DistributedSampler& sampler : after) sampler.set_origin(origin);
      const auto rest = after[0].epoch(1);
      const std::size_t end = origin.step + rest.size();
      CHECK((after[0].epoch(0).empty() && rest[0].index() == origin.step && after[0].epoch(2)[0].index() == end));
      for (const auto& step : rest) CHECK((step.epoch() == 1 && step.ends_epoch() == step.is_last()));
      CHECK(samples_of(after, origin.step, end) == samples_of(before, origin.step, 2 * epoch_start));
      CHECK(passes_of(after, end + 1) == passes_of(unmoved, 2 * unmoved[0].steps_per_epoch() + 1));
      CHECK((after[0].start_of(origin.step) == origin && after[0].start_of(end) == SamplerOrigin{end, 2, 0}));
      check_mentions(accel::detail::describe_order(after[0]), {"origin = step "});
      after[0].set_origin({5, 3, 61});  // The other data set was longer.
      CHECK((after[0].epoch(3).empty() && after[0].start_of(5) == SamplerOrigin{5, 4, 0}));
    }
  }
}

TEST_CASE("a budget that cannot be kept is refused, and one that leaves ranks idle gets a warning") {
  const auto refused = [](const SamplerOptions& options, const TokenBudget& budget, std::string_view why) {
    check_throws<accel::UsageError>([&] { (void)DistributedSampler(0, 1, options, budget); }, {why});
  };
  refused({}, {{1, 9, 2}, 8}, "sample 1 has 9 tokens, and the budget for a step is 8");
  refused({}, {{1, 2, 9}, 20, 8}, "sample 2 has 9 tokens, and the budget for a pass is 8");
  refused({.size = 4}, {{1, 2, 3}, 8}, "size 4 and 3 lengths");
  refused({}, {{}, 8}, "0 lengths");
  refused({}, {{1}}, "Set one of them");
  refused({.global_batch = 1}, {{1}, 8}, "Set one of them");
  refused({.drop_last = true}, {{1}, 8}, "drop_last");
  refused({.global_batch = 2, .drop_last = true}, {{1}}, "drop_last leaves no step");
  refused({.fixed_micro_batches = true}, {{1}, 8}, "needs a limit");
  refused({.global_batch = 1}, {{1, SIZE_MAX}}, "at sample 1");
  refused({}, {{1}, SIZE_MAX}, "negative");

  const auto log_of = [](int ranks, bool fixed) {
    return captured_log(
        [&] { (void)DistributedSampler(0, ranks, {.fixed_micro_batches = fixed}, {Numbers(64, 5), 40, 20}); });
  };
  CHECK((log_of(8, false).empty() && log_of(2, true).empty()));
  check_mentions(log_of(9, false), {"about 8 samples for 9 ranks"});
  check_mentions(log_of(3, true), {"about 2 micro-batches for 3 ranks"});
}

}  // namespace test::token_budget
