// Checkpoints on hosts that share no file system.
#include <suite/weights.hpp>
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

TEST_CASE("weights load from the checkpoint of another host than rank 0's") {
  const Scratch first;
  const Scratch second;
  first.write("pretrained", safetensors_of(weights::net_tensors()));
  run_on_hosts({0, 1}, [&](Group& group) {
    weights::Net net(group);
    accel::load_weights(net.ddp, first / "pretrained");
    accel::Checkpoints checkpoints(net.ddp, {.directory = (group.is_main() ? first : second) / "run"});
    (void)checkpoints.resume();
    checkpoints.save();
  });
  run_on_hosts({0, 1, 1}, [&](Group& group) {
    weights::Net net(group);
    const auto report = accel::load_weights(net.ddp, (group.is_main() ? second : first) / "run",
                                            {weights::renaming({{"mean", "average"}}), true});
    CHECK((report.missing == weights::Names{"mean"} && report.unexpected == weights::Names{"mean"}));
    CHECK(net.values() == Floats{1, 2, 3, 4, 5, 6, -1, 8});
    CHECK(group.to_host(net.copy)[0] == 5);
  });
}

}  // namespace test
