// The check of exercise 9.
#include "09_sharding.hpp"

#include <vector>

#include "check.hpp"

namespace {

/// The collectives of lesson 1. It notes an allreduce, with which a step would send half as much again.
struct WatchedGroup {
  accel::ProcessGroup<accel::Shm>& group;
  bool used_all_reduce = false;

  [[nodiscard]] int rank() const { return group.rank(); }
  [[nodiscard]] int size() const { return group.size(); }
  void reduce_scatter(auto&&... arguments) { group.reduce_scatter(arguments...); }
  void all_gather(auto&&... arguments) { group.all_gather(arguments...); }
  void broadcast(auto&&... arguments) { group.broadcast(arguments...); }
  void all_reduce(auto&&... arguments) {
    used_all_reduce = true;
    group.all_reduce(arguments...);
  }
};

}  // namespace

int main() {
  return check::run([] {
    check::on_ranks({1, 3, 8}, [](auto& group) {
      constexpr std::size_t size = 24;
      WatchedGroup watched{group};
      std::vector<float> weights(size);
      std::vector<float> velocity;
      for (int step = 0; step < 3; ++step) {
        std::vector<float> gradient(size);
        for (std::size_t i = 0; i < size; ++i)
          gradient[i] = static_cast<float>(i) * static_cast<float>(group.rank() + 1);
        momentum_step(watched, weights, gradient, velocity);
      }
      // The velocities of the three steps are 1, 1.9 and 2.71 times the mean gradient.
      for (std::size_t i = 0; i < size; ++i) {
        const double mean = static_cast<double>(i) * (group.size() + 1) / 2;
        check::expect_near(weights.at(i), -0.1 * (1 + 1.9 + 2.71) * mean, "weight ", i);
      }
      check::expect_near(static_cast<double>(velocity.size()), 24.0 / group.size(), "the size of `velocity`");
      check::expect(group.size() == 1 || !watched.used_all_reduce, "the step still makes an allreduce");
    });
  });
}
