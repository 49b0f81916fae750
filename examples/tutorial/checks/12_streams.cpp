// The check of exercise 12.
#include "12_streams.hpp"

#include <array>
#include <map>
#include <set>
#include <string>

#include "check.hpp"

namespace {

using Work = std::set<std::string>;

std::string name(const std::string& kernel, int layer) {
  return layer < 0 ? kernel : kernel + ' ' + std::to_string(layer);
}

/// A model of a CUDA stream. It runs nothing, and notes what CUDA's rules promise to finish before each launch.
struct Stream {
  std::map<std::string, Work>& before;
  Work finished = {};

  void launch(const std::string& kernel, int layer = -1) {
    before[name(kernel, layer)] = finished;
    finished.insert(name(kernel, layer));
  }
  void record(Work& event) const { event = finished; }
  void wait(const Work& event) { finished.insert(event.begin(), event.end()); }
};

}  // namespace

int main() {
  return check::run([] {
    std::map<std::string, Work> before;
    Stream compute{before};
    Stream communication{before};
    std::array<Work, 4> events;
    queue_step(compute, communication, events);

    const auto order = [&](const std::string& first, const std::string& then, bool wanted) {
      check::expect(before.contains(first) && before.contains(then), "launch both '", first, "' and '", then, "'");
      check::expect(before[then].contains(first) == wanted, "'", then,
                    wanted ? "' may start before '" : "' waits for '", first,
                    wanted ? "' has ended" : "', so the two cannot overlap");
    };
    for (int layer = 2; layer >= 0; --layer) {
      order(name("backward", layer), name("allreduce", layer), true);
      order(name("allreduce", layer), "update", true);
      if (layer == 0) break;
      order(name("backward", layer), name("backward", layer - 1), true);
      order(name("allreduce", layer), name("allreduce", layer - 1), true);
      order(name("allreduce", layer), name("backward", layer - 1), false);
      order(name("backward", layer - 1), name("allreduce", layer), false);
    }
  });
}
