// The check of exercise 2.
#include "02_sampler.hpp"

#include "check.hpp"

int main() {
  return check::run([] {
    for (const int ranks : {1, 3, 8}) {
      for (const int batch : {24, 10, 23, 2}) {
        int next = 0;
        for (int rank = 0; rank < ranks; ++rank) {
          const auto [first, end] = share(batch, rank, ranks);
          const int count = end - first;
          check::expect_near(first, next, "with ", batch, " samples on ", ranks, " ranks, the start of rank ", rank);
          check::expect(count >= batch / ranks && count <= batch / ranks + 1, "rank ", rank, " of ", ranks, " has ",
                        count, " of ", batch, " samples, so some ranks would wait long for others");
          next = end;
        }
        check::expect(next == batch, ranks, " ranks take ", next, " of ", batch, " samples");
      }
    }
  });
}
