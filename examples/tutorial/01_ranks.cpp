// Lesson 1: one program becomes several ranks, which combine their numbers in four ways.
#include <accel/ddp.hpp>

#include <numeric>
#include <vector>

#include "course.hpp"

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  return accel::launch(argc, argv, [&](auto& group) {
    // Rank 0 has 10, 11, 12, ..., rank 1 has 20, 21, 22, ..., and each has as many numbers as there are ranks.
    std::vector<int> mine(static_cast<std::size_t>(group.size()));
    std::iota(mine.begin(), mine.end(), 10 * (group.rank() + 1));

    std::vector<int> copied = mine;
    group.broadcast(copied, 0);

    std::vector<int> sums = mine;
    if (!mistake || group.is_main()) group.all_reduce(sums);

    std::vector<int> one_sum(1);
    group.reduce_scatter(mine, one_sum);

    std::vector<int> gathered(mine.size());
    group.all_gather(one_sum, gathered);

    course::show(group, "at the start", mine);
    course::show(group, "broadcast", copied);
    course::show(group, "allreduce", sums);
    course::show(group, "reduce-scatter", one_sum);
    course::show(group, "then all-gather", gathered);
  });
}
