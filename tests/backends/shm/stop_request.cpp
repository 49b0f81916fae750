// The request to stop belongs to the job, and not to the Checkpoints that happened to hear it.
#include <suite/training.hpp>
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

TEST_CASE("a stop during evaluation keeps a rate or a freeze that came after the last save") {
  const Scratch folder;
  for (const int start : {0, 1, 2}) {
    const std::string log = captured_log([&] {
      accel::launch_threads(1, [&](Group& group) {
        Model model = Model::zeros(group, {1, 1});
        model.parameters[start == 2 ? 1 : 0].lr_scale = 0.5F;
        Ddp ddp(group, model.parameters);
        accel::Sgd optimizer(ddp);
        Checkpoints checkpoints(ddp, optimizer, {.directory = folder.path(), .every = 1});
        if (checkpoints.resume() == 0) {
          model.backward(ddp.backward_pass(), {{1}, {1}});
          ddp.step(optimizer);
          REQUIRE(checkpoints.after(0).saved);
        }
        CHECK(optimizer.lr_scale() == (start > 0 ? 0.25 : 1));
        CHECK(ddp.is_frozen(0) == (start > 1));
        start == 0 ? optimizer.set_lr_scale(0.25) : ddp.freeze({0});
        (void)std::raise(SIGUSR1);
        CHECK(checkpoints.interrupted());
      });
    });
    CHECK((log.find("now has lr_scale of single parameters") != std::string::npos) == (start == 2));
  }
}

}  // namespace test::stop_request
