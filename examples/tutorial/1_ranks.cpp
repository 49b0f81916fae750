// Lesson 1: one program becomes several ranks, which add their numbers up.
#include <accel/ddp.hpp>

#include <array>
#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
  const bool mistake = argc > 1 && std::string_view(argv[1]) == "--mistake";
  return accel::launch(argc, argv, [&](auto& group) {
    const int mine = 10 * (group.rank() + 1);
    int sum = 0;
    if (!mistake || group.is_main()) sum = group.all_reduce(mine);

    // Ranks run at once, so their own lines would come in any order. Rank 0 prints for all.
    const auto everyone = group.gather(std::array{mine, sum});
    for (int rank = 0; group.is_main() && rank < group.size(); ++rank) {
      const auto& theirs = everyone[static_cast<std::size_t>(rank)];
      std::printf("rank %d gave %d and got %d\n", rank, theirs[0], theirs[1]);
    }
  });
}
