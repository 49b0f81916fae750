// Lesson 9: the memory that a rank needs for each weight, at the four levels of sharding.
#include <accel/ddp.hpp>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

#include "course.hpp"

namespace {

constexpr std::size_t layers = 32;
constexpr std::size_t size = 1 << 17;  // The weights of one layer.

/// A collective call: the mean of the ranks' memory. Linux's Pss divides a shared page among those who share it.
double bytes_in_use(auto& group) {
  group.barrier();
  std::ifstream file("/proc/self/smaps_rollup");
  std::string word;
  while (file >> word && word != "Pss:") continue;
  double kibibytes = 0;
  file >> kibibytes;
  return group.all_reduce(1024 * kibibytes) / group.size();
}

/// Makes one training step, and returns the bytes that it needed for each weight.
double measure(auto& group, accel::Sharding sharding, bool one_unit) {
  std::vector<accel::Parameter> parameters;
  std::vector<accel::Unit> units;
  for (std::size_t l = 0; l < layers; ++l) {
    // With a type in place of a pointer, accel holds the weights, and so can divide them.
    const std::string name = "layer" + std::to_string(l);
    parameters.push_back({.name = name, .shape = {size}, .working_type = accel::DataType::f32});
    if (l == 0 || !one_unit) units.push_back({name, {}});
    units.back().parameters.push_back(l);
  }

  const double before = bytes_in_use(group);
  accel::DataParallel ddp(group, parameters, {.sharding = sharding, .units = units});
  accel::AdamW optimizer(ddp);

  const auto pass = ddp.backward_pass();
  for (std::size_t u = units.size(); u-- > 0;) {
    const auto scope = pass.use(u);  // This unit's weights and gradients are whole until the scope ends.
    for (const std::size_t l : units[u].parameters) {
      std::copy_n(ddp.weights(l), size, pass.grad(l));  // The gradient of the loss w * w / 2 is w.
      pass.ready(l);
    }
  }
  ddp.step(optimizer);
  return (bytes_in_use(group) - before) / (layers * size);
}

}  // namespace

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  return accel::launch(argc, argv, [&](auto& group) {
    const auto row = [&](const char* name, accel::Sharding sharding, double predicted) {
      const double measured = measure(group, sharding, mistake);
      if (group.is_main()) std::printf("%-18s %9.1f %10.1f\n", name, predicted, measured);
    };
    const double n = group.size();
    if (group.is_main()) std::printf("bytes a weight     predicted   measured\n");
    row("none (DDP)", accel::Sharding::none, 4 + 4 + 8);
    row("optimizer (ZeRO-1)", accel::Sharding::optimizer, 4 + 4 + 8 / n);
    row("gradients (ZeRO-2)", accel::Sharding::gradients, 4 + (4 + 8) / n);
    row("weights (ZeRO-3)", accel::Sharding::weights, (4 + 4 + 8) / n);
  });
}
