// The request to stop belongs to the job, and not to the Checkpoints that happened to hear it.
#include <suite/suite.hpp>
#include <support/scratch.hpp>

#include <csignal>
#include <memory>

namespace test::stop_request {

using Checkpoints = accel::Checkpoints<Backend>;

std::unique_ptr<Checkpoints> start_phase(Group& group, const std::string& directory) {
  auto checkpoints = std::make_unique<Checkpoints>(group, accel::CheckpointOptions{.directory = directory});
  (void)checkpoints->resume();
  return checkpoints;
}

bool has_handler() {
  struct sigaction action{};
  ::sigaction(SIGUSR1, nullptr, &action);
  return action.sa_handler != SIG_DFL;
}

TEST_CASE("a signal after one phase's last step stops the next phase") {
  const Scratch folder;
  accel::launch_threads(2, [&](Group& group) {
    auto phase = start_phase(group, folder / "first");
    CHECK_FALSE(phase->interrupted());
    group.barrier();
    if (group.is_main()) (void)std::raise(SIGUSR1);
    phase.reset();
    group.barrier();
    CHECK_FALSE(has_handler());
    group.barrier();
    CHECK(start_phase(group, folder / "second")->interrupted());
  });
}

TEST_CASE("the handlers stay while any Checkpoints lives") {
  const Scratch folder;
  accel::launch_threads(1, [&](Group& group) {
    auto phase = start_phase(group, folder / "first");
    phase = start_phase(group, folder / "second");
    REQUIRE(has_handler());
    (void)std::raise(SIGUSR1);
    CHECK(phase->interrupted());
  });
}

}  // namespace test::stop_request
