// The check of exercise 7.
#include "07_accumulation.hpp"

#include <vector>

#include "check.hpp"

int main() {
  return check::run([] {
    check::on_ranks({1, 3, 8}, [](auto& group) {
      // Five micro-batches, so ranks have different numbers of them.
      const std::vector<std::vector<double>> all{{1, 1}, {3, 3, 3, 3, 3, 3}, {2}, {5, 1, 0}, {4, 4}};
      std::vector<std::vector<double>> mine;
      for (int i = group.rank(); i < 5; i += group.size()) mine.push_back(all[static_cast<std::size_t>(i)]);
      int calls = 0;
      const auto sum_over_ranks = [&](auto& numbers) {
        group.all_reduce(numbers);
        ++calls;
      };
      check::expect_near(step_gradient(mine, sum_over_ranks), 36.0 / 14, "the gradient");
      check::expect_near(calls, 1, "the number of allreduces");
    });
  });
}
