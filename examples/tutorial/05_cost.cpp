// Lesson 5: measure a link's latency and bandwidth, predict the speed-up of a step from them, and then measure that.
#include <accel/ddp.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <span>
#include <vector>

#include "course.hpp"
#include "ring.hpp"

namespace {

/// A collective call: the seconds that `work` takes on the slowest rank. It tries for 50 ms and keeps the best try,
/// since other programs can only add time.
double seconds(auto& group, const auto& work) {
  double best = 1e9;
  for (double spent = 0; spent < 0.05;) {
    group.barrier();
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double> mine = std::chrono::steady_clock::now() - start;
    const double slowest = group.all_reduce(mine.count(), accel::ReduceOp::max);
    best = std::min(best, slowest);
    spent += std::max(slowest, 50e-6);  // So a thousand tries at most.
  }
  return best;
}

/// Like a backward pass, this does a few operations for every weight and sample, but it learns nothing. It is not
/// inlined, so that both measurements time the same machine code.
[[gnu::noinline]] void backward(const std::vector<float>& weights, std::vector<float>& gradient, int samples) {
  for (int sample = 0; sample < samples; ++sample) {
    for (std::size_t i = 0; i < weights.size(); ++i) gradient[i] = 0.5F * gradient[i] + weights[i];
  }
}

}  // namespace

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  return accel::launch(argc, argv, [&](auto& group) {
    constexpr std::size_t size = 1 << 18;  // The model's weights: 1 MiB of floats.
    const std::vector<float> weights(size, 0.5F);
    std::vector<float> gradient(size);
    const std::span<float> all(gradient);
    course::Ring ring(group);

    // Half of the ring's rounds also add, so take the mean of the two kinds.
    const auto round_seconds = [&](std::size_t count) {
      const auto two_rounds = [&] {
        ring.pass_and_add(all.first(count), all.last(count));
        ring.pass(all.last(count), all.first(count));
      };
      return seconds(group, two_rounds) / 2;
    };

    const double latency = round_seconds(1);
    const double bandwidth = sizeof(float) * size / 4.0 / round_seconds(size / 4);
    const std::size_t calls = mistake ? 512 : 1;
    const int n = group.size();
    const double communication =
        2 * (n - 1) * (static_cast<double>(calls) * latency + static_cast<double>(all.size_bytes()) / n / bandwidth);
    if (group.is_main()) {
      std::printf("latency %.1f us, bandwidth %.1f GB/s\n", latency * 1e6, bandwidth / 1e9);
      std::printf("1 MiB in %zu allreduce call(s) should take %.2f ms\n", calls, communication * 1e3);
      std::printf("samples a rank    C, on one rank   predicted speed-up   measured\n");
    }

    for (const int samples : {1, 4, 16, 64}) {
      const double alone = seconds(group, [&] { backward(weights, gradient, group.is_main() ? n * samples : 0); });
      const double predicted = alone / n + communication;
      const double measured = seconds(group, [&] {
        backward(weights, gradient, samples);
        for (std::size_t at = 0; at < size; at += size / calls)
          ring.all_reduce(all.subspan(at, size / calls), [](auto) {});
      });
      if (group.is_main()) {
        std::printf("%14d %14.2f ms %20.2f %10.2f\n", samples, alone * 1e3, alone / predicted, alone / measured);
      }
    }
  });
}
