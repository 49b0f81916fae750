// Checkpoints on hosts that share no file system.
#include <suite/toy_run.hpp>
#include <support/scratch.hpp>

namespace test {

TEST_CASE("the host with the newest good checkpoint serves the others") {
  const Scratch first;
  const Scratch second;
  const auto count_on = [](const Scratch& main, const Scratch& other, std::size_t from, std::size_t to) {
    run_on_hosts({0, 1, 1},
                 [&](Group& group) { CHECK(count_to(group, (group.is_main() ? main : other).path(), to) == from); });
  };
  count_on(first, second, 0, 2);
  CHECK(second.listing().empty());
  second.write("step-000000001.safetensors", first.read("step-000000001.safetensors"));
  second.write("step-000000003.safetensors", "torn");
  count_on(second, first, 2, 3);  // The hosts have swapped roles, as after a spot interruption.
  count_on(first, second, 3, 3);
}

}  // namespace test
