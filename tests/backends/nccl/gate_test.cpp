// Collectives end without their results while the hosts run ahead, as they do on NCCL when a rank is lost.
#include <doctest/doctest.h>
#include <support/captured_log.hpp>
#include <support/errors.hpp>
#include <support/scratch.hpp>

#include <string>

#include "backend_under_test.hpp"
#include "cuda_double.hpp"
#include "trainer.hpp"

namespace test::gate {

/// The weights show how many updates were applied, and the rest how many steps the host and the device had ended.
void train(Group& group, const Scratch& folder, const std::string& fault, int expected) {
  accel::Buffer<float, accel::Cuda> numbers(group.device(), 9);
  accel::Buffer<float, accel::Cuda> on_device(group.device(), 1);
  group.copy(std::vector<float>{1, 2, 3, 4, 5, 6, 7, 8, 9}, numbers);
  Trainer trainer(group, 3, 64,
                  {.buckets = {.bytes = 256, .first_bytes = 256}, .buffers = {{"steps", {}, on_device.data()}}});
  accel::Sgd optimizer(trainer.ddp, {.lr = 1.0});
  int on_host = 0;
  accel::Checkpoints checkpoints(trainer.ddp, optimizer,
                                 {.directory = folder.path(), .every = 100, .stop_on_signals = false});
  checkpoints.add_replicated("steps", on_host);
  const std::size_t first = checkpoints.resume();
  if (fault.empty()) {
    CHECK(first == static_cast<std::size_t>(expected));
    CHECK(on_host == expected);
    CHECK(group.to_host(on_device)[0] == static_cast<float>(expected));
    CHECK(trainer.has_made(expected));
    return;
  }
  for (std::size_t step = first; step < numbers.size(); ++step) {
    if (step == 3) group.barrier(), cuda_double::inject(fault);
    group.stream().copy(on_device.data(), numbers.data() + step, sizeof(float));
    trainer.step(optimizer);
    ++on_host;
    (void)checkpoints.after(step);
  }
}

TEST_CASE("no update is made from a collective that was aborted, here or on another rank, and that step is not saved") {
  // A step has a ballot, three buckets and its record. With `garbage`, nothing tells this rank of the failure.
  for (const char* fault : {"stall:2", "stall:5", "garbage:3"}) {
    CAPTURE(fault);
    const Scratch folder;
    cuda_double::configure({});
    const std::string log = captured_log([&] {
      CHECK_THROWS_AS(run_ranks(2, [&](Group& group) { train(group, folder, fault, 0); }, 2), accel::JobError);
    });
    check_mentions(log, {"has saved the 3 steps"});
    cuda_double::configure({});
    run_ranks(2, [&](Group& group) { train(group, folder, "", 3); });
  }
}

}  // namespace test::gate
