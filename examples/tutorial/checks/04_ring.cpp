// The check of exercise 4.
#include "04_ring.hpp"

#include <vector>

#include "check.hpp"

int main() {
  return check::run([] {
    check::on_ranks({1, 2, 4, 8, 16}, [](auto& group) {
      int rounds = 0;
      const auto swap_with = [&](int peer, const std::vector<float>& mine) {
        std::vector<float> theirs(mine.size());
        group.send_receive({accel::Transfer::send(mine, peer), accel::Transfer::receive(theirs, peer)});
        ++rounds;
        return theirs;
      };
      std::vector<float> data{1, static_cast<float>(1 << group.rank())};
      doubling_all_reduce(group.rank(), group.size(), data, swap_with);
      check::expect_near(data.at(0), group.size(), "the sum of a 1 from each rank");
      check::expect_near(data.at(1), (1 << group.size()) - 1, "the sum of 1, 2, 4, ...");
      check::expect_near(rounds, std::log2(group.size()), "the number of rounds");
    });
  });
}
