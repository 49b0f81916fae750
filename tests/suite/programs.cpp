// Made-up programs against a plain reference. ACCEL_TEST_PROGRAMS is how many, and ACCEL_TEST_SEED the first's number.
// Without them a few run, each from one rank count.
#include "programs/run.hpp"

#include <support/scratch.hpp>

#include <accel/detail/base/environment.hpp>

#include <atomic>
#include <climits>
#include <cstdio>
#include <mutex>

namespace test::programs {

constexpr int most_ranks = 5;
constexpr double timeout = 60;

class Trial {
 public:
  explicit Trial(std::uint64_t seed) : program_(seed) {
    for (std::size_t m = 0; m < program_.models.size(); ++m) expected_.emplace_back(program_, m);
  }

  [[nodiscard]] bool is_misuse() const { return program_.misuse != Misuse::none; }

  /// Each start after an interruption has another rank count.
  void check(int ranks) {
    const Scratch folder;
    starts_ = 0;
    for (const Interruption& interruption : program_.interruptions) {
      start(ranks, folder, [&](Run& run) { run.train(&interruption); });
      ranks = (ranks + static_cast<int>(interruption.step % (most_ranks - 1))) % most_ranks + 1;
    }
    start(ranks, folder, [&](Run& run) {
      run.train(nullptr);
      for (std::size_t m = 0; m < run.models.size(); ++m) compare(m, run.models[m]);
    });
  }

  void check_refused(int ranks) {
    const Scratch folder;
    const auto train = [](Run& run, bool is_main) {
      try {
        run.train(nullptr);
      } catch (const accel::UsageError&) {
        CHECK((!is_main || run.steps_made == 0));
        throw;
      }
    };
    const auto body = [&](Group& group) {
      Run run(group, program_, expected_, folder.path());
      train(run, group.is_main());
    };
    CHECK_THROWS_AS(run_ranks(ranks, body, timeout), accel::UsageError);
  }

 private:
  static void unless_lost(FunctionRef<void()> action) {
    try {
      action();
    } catch (const accel::JobError& error) {
      if (error.message().find("failed: it is gone") == std::string::npos) throw;
    }
  }

  void start(int ranks, const Scratch& folder, FunctionRef<void(Run&)> action) {
    std::atomic<int> configurations = 0;  // `run_ranks` may have several, which must not share checkpoints.
    const auto body = [&](Group& group) {
      INFO("program ", program_.seed, ", rank ", group.rank(), " of ", ranks);
      unless_lost([&] {
        const int configuration = group.all_reduce(group.is_main() ? configurations++ : 0);
        Run run(group, program_, expected_, folder / std::to_string(configuration), starts_ == 0);
        action(run);
      });
    };
    unless_lost([&] { run_ranks(ranks, body, timeout); });
    ++starts_;
  }

  void compare(std::size_t m, const Model& model) {
    const ModelSpec& spec = program_.models[m];
    const float tolerance = spec.options.buckets.wire_type ? 2e-2F : 2e-5F;
    Floats found{1};  // So that the tolerance is never less than this.
    Floats wanted{1};
    for (std::size_t p = 0; p < spec.tensors.size(); ++p) {
      for (const float weight : model.weights(p)) found.push_back(weight);
      wanted.insert(wanted.end(), expected_[m].weights[p].begin(), expected_[m].weights[p].end());
    }
    INFO("model ", m);
    check_close(found, wanted, tolerance);
    if (!spec.options.reproducible || program_.own_loader) return;
    const std::lock_guard lock(mutex_);
    CHECK(found == first_bits_.emplace(m, found).first->second);
  }

  Program program_;
  std::deque<ReferenceModel> expected_;
  int starts_ = 0;
  std::mutex mutex_;
  std::map<std::size_t, Floats> first_bits_;  // Of the reproducible models.
};

TEST_CASE("made-up programs give what a plain reference gives, on 1 to 5 ranks, and only misuse is refused") {
  const auto environment = accel::detail::Environment::current();
  const int first = environment.integer("ACCEL_TEST_SEED", 0, INT_MAX / 2).value_or(0);
  const auto count = environment.integer("ACCEL_TEST_PROGRAMS", 1, INT_MAX / 2);
  int refused = 0;
  for (int seed = first; seed < first + count.value_or(20); ++seed) {
    Trial trial(static_cast<std::uint64_t>(seed));
    refused += trial.is_misuse() ? 1 : 0;
    for (int ranks = 1; ranks <= most_ranks; ++ranks) {
      if (!count && ranks != most_ranks - seed % most_ranks) continue;
      INFO("program ", seed, ", first started on ", ranks, " ranks");
      (void)captured_log([&] { CHECK_NOTHROW(trial.is_misuse() ? trial.check_refused(ranks) : trial.check(ranks)); });
    }
  }
  if (count) std::printf("%d programs from number %d, of which %d had misuse put in\n", *count, first, refused);
}

}  // namespace test::programs
