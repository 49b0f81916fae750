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

TEST_CASE("what was just saved is what loads, though another host holds a later step") {
  const Scratch first;
  const Scratch second;
  const auto count_on = [&](const Scratch& main, const Scratch& other, std::size_t steps, const std::string& run) {
    run_on_hosts({0, 1}, [&](Group& group) {
      const Scratch& mine = group.is_main() ? main : other;
      Floats values(4, static_cast<float>(steps));
      accel::Checkpoints checkpoints(group, {.directory = mine / run});
      checkpoints.add("values", values);
      for (std::size_t step = checkpoints.resume(); step < steps; ++step) (void)checkpoints.after(step);
      checkpoints.save_to(mine / "best");
      CHECK(count_to(group, mine / "best", 0) == steps);
    });
  };
  count_on(first, second, 9, "one");
  count_on(second, first, 3, "two");
}

}  // namespace test
