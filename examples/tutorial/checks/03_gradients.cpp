// The check of exercise 3.
#include "03_gradients.hpp"

#include <vector>

#include "check.hpp"

int main() {
  return check::run([] {
    check::on_ranks({1, 3, 8}, [](auto& group) {
      // Of 8 ranks, some get none of 5 samples.
      for (const int samples : {24, 10, 5}) {
        std::vector<double> mine;
        for (int i = group.rank(); i < samples; i += group.size()) mine.push_back(i * i + 0.5);
        const double mean = (samples - 1) * (2 * samples - 1) / 6.0 + 0.5;
        check::expect_near(mean_gradient(group, mine), mean, "the mean of ", samples, " gradients");
      }
    });
  });
}
