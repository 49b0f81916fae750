// The check of exercise 1.
#include "01_ranks.hpp"

#include <array>

#include "check.hpp"

int main() {
  return check::run([] {
    check::on_ranks({1, 2, 3, 8}, [](auto& group) {
      constexpr std::array counts{3, 5, 0, 2, 9, 1, 1, 4};
      constexpr std::array firsts{0, 3, 8, 8, 10, 19, 20, 21};
      const auto rank = static_cast<std::size_t>(group.rank());
      check::expect_near(first_line(group, counts[rank]), firsts[rank], "the first line of rank ", rank);
    });
  });
}
