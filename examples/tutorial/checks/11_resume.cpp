// The check of exercise 11.
#include "11_resume.hpp"

#include <algorithm>
#include <cstdint>
#include <filesystem>

#include "check.hpp"

namespace {

/// SGD with momentum and a warm-up, on a loss that is noisy, as it would be with dropout.
struct Trainer {
  double weight = 0;
  double gradient = 0;
  double velocity = 0;
  double rate = 0;
  std::int64_t updates = 0;
  std::int64_t noise = 1;  // A random number generator.

  void step(auto& group) {
    noise = noise * 75 % 65537;
    gradient = group.all_reduce(weight - static_cast<double>(noise % 100)) / group.size();
    rate = 0.01 * static_cast<double>(std::min<std::int64_t>(++updates, 10));
    velocity = 0.9 * velocity + gradient;
    weight -= rate * velocity;
  }
};

constexpr const char* folder = "build/checkpoints";

/// Goes on from the newest checkpoint, saves after `steps` in all, and returns the weight.
double train(int ranks, std::size_t steps) {
  double weight = 0;
  check::on_ranks({ranks}, [&](auto& group) {
    Trainer trainer;
    accel::Checkpoints checkpoints(group, {.directory = folder, .every = steps, .stop_on_signals = false});
    add_state(checkpoints, trainer);
    for (std::size_t step = checkpoints.resume(); step < steps; ++step) {
      trainer.step(group);
      (void)checkpoints.after(step);
    }
    if (group.is_main()) weight = trainer.weight;
  });
  return weight;
}

}  // namespace

int main() {
  return check::run([] {
    std::filesystem::remove_all(folder);
    const double unbroken = train(1, 20);
    std::filesystem::remove_all(folder);
    train(2, 7);
    check::expect_near(train(3, 20), unbroken, "after a stop at step 7, the last weight");

    // A run of no steps that goes on from that checkpoint gets back just what it holds.
    check::on_ranks({1}, [](auto& group) {
      Trainer trainer;
      accel::Checkpoints checkpoints(group, {.directory = folder, .stop_on_signals = false});
      add_state(checkpoints, trainer);
      (void)checkpoints.resume();
      check::expect(trainer.gradient == 0 && trainer.rate == 0, "the checkpoint holds more than it needs");
    });
  });
}
