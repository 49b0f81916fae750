// Lesson 4: the ring allreduce of ring.hpp, round by round.
#include <accel/ddp.hpp>

#include <cmath>
#include <cstdio>
#include <vector>

#include "course.hpp"
#include "ring.hpp"

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  const auto lesson = [&](auto& group) {
    // Rank 0 has ones, rank 1 tens, rank 2 hundreds. So the digits of a sum show whose numbers are in it.
    std::vector<float> data(static_cast<std::size_t>(group.size()), static_cast<float>(std::pow(10, group.rank())));

    if (mistake) {
      group.send(data, (group.rank() + 1) % group.size());
      group.receive(data, (group.rank() + group.size() - 1) % group.size());
    }

    course::Ring ring(group);
    course::show(group, "at the start", data);
    ring.all_reduce(data, [&](const char* phase) { course::show(group, phase, data); });
    if (group.is_main()) std::printf("each rank has %zu numbers, and sent %zu\n", data.size(), ring.sent());
  };
  return accel::launch(argc, argv, lesson, {.timeout = mistake ? 3 : 600});
}
