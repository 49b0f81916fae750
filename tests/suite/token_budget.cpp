#include "saved_runs.hpp"

namespace test::budgets {

TEST_CASE("ranks must have the same lengths and budget") {
  run_ranks(3, [](Group& group) {
    const auto refused = [&](const accel::TokenBudget& budget, std::string_view line) {
      check_throws<accel::MismatchError>([&] { (void)accel::DistributedSampler(group, {}, budget); }, {line});
    };
    refused({group.is_main() ? Indices{1, 2} : Indices{2, 1}, 9}, "lengths = 3 tokens in 2 samples");
    refused({{1, 2}, 9, 5 + rank_of(group)}, "tokens in a pass = 6");
  });
}

TEST_CASE("a reproducible run by tokens has the same bits after a resume on another rank count") {
  Indices lengths(24);
  for (std::size_t i = 0; i < lengths.size(); ++i) lengths[i] = 1 + i * i % 11;
  const auto train = [&](int ranks, const std::string& before, std::size_t from, std::size_t to) {
    return run_between(ranks, before, from, to, [&](Group& group, const Scratch& folder) {
      ToyRun run(group, {.ddp = {.scaler = accel::LossScaler::dynamic(), .reproducible = true}, .sizes = {300, 7}});
      const accel::DistributedSampler sampler(group, {.fixed_micro_batches = true}, {lengths, 45, 12});
      accel::Checkpoints checkpoints(run.ddp, run.optimizer, {.directory = folder.path(), .every = 1});
      for (const auto& step : sampler.steps(checkpoints.resume(sampler), to)) {
        run.step(step);
        (void)checkpoints.after(step);
      }
    });
  };
  const std::string early = train(2, "", 0, 2);
  CHECK((train(3, early, 2, 7) == train(1, "", 0, 7)));
  std::swap(lengths[0], lengths[1]);
  check_throws<accel::UsageError>([&] { (void)train(1, early, 2, 7); }, {"lengths = "});
}

}  // namespace test::budgets
