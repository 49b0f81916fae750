// Checkpoints in the background, and by rank.
#include "saved_runs.hpp"

#include <support/captured_log.hpp>

#include <sys/stat.h>
#include <string>

namespace test::background {

using Checkpoints = accel::Checkpoints<Backend>;

/// The weights are overwritten as soon as the save has returned.
std::string file_of(int ranks, bool sharded, accel::CheckpointOptions options, bool shares_folder = true) {
  const Scratch elsewhere;
  return run_between(ranks, "", 0, 2, [&](Group& group, const Scratch& folder) {
    ToyRun run(group, {.ddp = {.sharded = sharded, .reproducible = true}, .sizes = {8197, 1, 0, 300, 70001}});
    accel::CheckpointOptions mine = options;
    mine.directory = (shares_folder || group.is_main() ? folder : elsewhere).path();
    mine.every = 2;
    std::vector<std::uint8_t> odd(3, 7);
    Checkpoints checkpoints(run.ddp, run.optimizer, mine);
    checkpoints.add("odd", odd);
    checkpoints.add_bytes("text", [&] { return group.is_main() ? "only here" : ""; }, [](std::string_view) {});
    for (const auto& step : run.sampler.steps(checkpoints.resume(run.sampler), 3)) {
      run.step(step);
      CHECK(checkpoints.after(step).saved == (step.index() == 1));
      if (step.index() == 1) write(group, run.model.data(4), Floats(70001, 5));
    }
    checkpoints.wait();
    if (group.is_main()) CHECK(folder.listing() == name_at(2));
  });
}

TEST_CASE("in the background and by rank, the file is the one that rank 0 would write, on any rank count") {
  const std::string expected = file_of(2, false, {});
  for (const bool sharded : {false, true}) {
    CAPTURE(sharded);
    CHECK((file_of(3, sharded, {.background = true}) == expected));
    CHECK((file_of(3, sharded, {.by_rank = true}) == expected));
    for (const int ranks : rank_counts())
      CHECK((file_of(ranks, sharded, {.background = true, .by_rank = true}) == expected));
  }
  const std::string log =
      captured_log([&] { CHECK((file_of(3, true, {.background = true, .by_rank = true}, false) == expected)); });
  check_mentions(log, {"not all ranks see rank 0's"});
}

TEST_CASE(
    "a failed write is thrown by after() on all ranks at one step, the earlier checkpoints stay, and it is tried "
    "again") {
  for (const bool by_rank : {false, true}) {
    in_a_folder(3, {}, [&](Group& group, const Scratch& folder) {
      Floats values(1000, 1);
      Checkpoints checkpoints(group, {.directory = folder.path(), .keep = 1, .background = true, .by_rank = by_rank});
      checkpoints.add("values", values);
      (void)checkpoints.after(checkpoints.resume());
      checkpoints.save();
      checkpoints.wait();
      (void)checkpoints.after(1);
      if (group.is_main()) ::mkdir((folder / name_at(2)).c_str(), 0700);  // No file can be renamed to that.
      checkpoints.save();
      std::size_t step = 2;
      check_throws<accel::SystemError>(
          [&] {
            for (; step < 5000; ++step, accel::detail::sleep_for(0.002)) (void)checkpoints.after(step);
          },
          {name_at(2), "Is a directory"});
      CHECK(group.all_reduce(static_cast<int>(step), accel::ReduceOp::max) == static_cast<int>(step));
      CHECK(folder.listing() == name_at(1) + ' ' + name_at(2));
      group.barrier();
      CHECK(checkpoints.after(step + 1).saved);
    });
  }
}

TEST_CASE("weights that are not finite in one rank's part are named, and the file is not kept") {
  in_a_folder(3, {}, [](Group& group, const Scratch& folder) {
    ToyRun run(group, {});
    Checkpoints checkpoints(run.ddp, run.optimizer, {.directory = folder.path(), .background = true, .by_rank = true});
    (void)checkpoints.resume(run.sampler);
    write(group, run.model.data(4) + 17000, {not_a_number});
    checkpoints.save();
    check_throws<accel::NumericError>([&] { checkpoints.wait(); }, {"'model/p4' has a NaN"});
    CHECK(folder.listing().empty());
  });
}

TEST_CASE("ranks whose weights differ do not write a mixture of them") {
  in_a_folder(3, {}, [](Group& group, const Scratch& folder) {
    ToyRun run(group, {});
    Checkpoints checkpoints(run.ddp, run.optimizer, {.directory = folder.path(), .background = true, .by_rank = true});
    (void)checkpoints.resume(run.sampler);
    if (group.is_main()) write(group, run.model.data(3), Floats(300, 7));
    check_throws<accel::NumericError>([&] { checkpoints.save(); }, {"'p3' on rank 0 differs"});
  });
}

TEST_CASE("the destructor waits for a save, and one that fails there fails the job") {
  const Scratch folder;
  const auto save = [&](Group& group) {
    Floats values(1000, 1);
    Checkpoints checkpoints(group, {.directory = folder.path(), .background = true, .by_rank = true});
    checkpoints.add("values", values);
    const std::size_t first = checkpoints.resume();
    (void)checkpoints.after(first);
    if (group.is_main() && first > 0) ::mkdir((folder / name_at(first + 1)).c_str(), 0700);
    checkpoints.save();
  };
  const std::string log = captured_log([&] {
    check_throws<accel::JobError>([&] { (run_ranks(2, save), run_ranks(2, save)); },
                                  {"its last checkpoint was not saved"});
  });
  check_mentions(log, {"the checkpoint after 2 steps was not saved", "Is a directory"});
  CHECK(folder.listing() == name_at(1) + ' ' + name_at(2));
}

}  // namespace test::background
