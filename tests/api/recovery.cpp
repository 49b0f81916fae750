// The names for recovery, as a released program may have used them. Add to this file, and never change what is in it.
#include <accel/ddp.hpp>

#include <doctest/doctest.h>
#include <support/scratch.hpp>

#include <string>
#include <string_view>
#include <vector>

TEST_CASE("replicated state, and checkpoints in the background and by rank") {
  const test::Scratch folder;
  for (const int start : {0, 1}) {
    accel::launch_threads<accel::Shm>(2, [&](accel::ProcessGroup<accel::Shm>& group) {
      int count = 0;
      std::vector<float> list(2);
      accel::Buffer<float, accel::Cpu> matrix(group.device(), 4);
      accel::LossScaler scaler = accel::LossScaler::dynamic();
      std::string text;
      accel::Checkpoints checkpoints(
          group, {.directory = folder.path(), .save_on_failure = true, .background = true, .by_rank = true});
      checkpoints.add_replicated("count", count);
      checkpoints.add_replicated("list", list);
      checkpoints.add_replicated({"matrix", {2, 2}, matrix.data()});
      checkpoints.add_replicated("scaler", scaler);
      checkpoints.add_replicated("text", [&] { return text; }, [&](std::string_view saved) { text = saved; });
      const std::size_t step = checkpoints.resume();
      CHECK(count++ == start);
      CHECK(text == (start == 0 ? "" : "seen"));
      text = "seen";
      (void)checkpoints.after(step);
      checkpoints.save();
      checkpoints.wait();
    });
  }
}

TEST_CASE("an optimizer's own array, which is not copied") {
  const test::Scratch folder;
  accel::launch_threads<accel::Shm>(2, [&](accel::ProcessGroup<accel::Shm>& group) {
    std::vector<float> weights(2);
    std::vector<float> momentum(2);
    std::vector<float> average(2);
    accel::DataParallel ddp(group, {{"weights", {2}, weights.data()}});
    accel::Checkpoints checkpoints(ddp, {.directory = folder.path()});
    checkpoints.add_replicated("momentum", momentum, accel::Changes::only_in_update);
    checkpoints.add_replicated({"average", {2}, average.data()}, accel::Changes::at_any_time);
    CHECK(checkpoints.resume() == 0);
  });
}
