// Saving and resuming on every backend. tests/backends/shm/checkpoint_files.cpp has damaged files and folders.
#include "toy_run.hpp"

#include <support/scratch.hpp>

#include <accel/detail/comm/executor.hpp>

#include <map>
#include <mutex>

namespace test {

namespace {

/// Runs `body` with a new folder of `files`, for each of the backend's configurations.
void in_a_folder(int ranks, const std::map<std::string, std::string>& files,
                 FunctionRef<void(Group&, const Scratch&)> body) {
  std::optional<Scratch> folder;
  std::mutex mutex;  // Ranks map Shm's memory at different addresses, so ThreadSanitizer cannot see a barrier.
  run_ranks(ranks, [&](Group& group) {
    group.main_first([&] {
      const std::lock_guard lock(mutex);
      if (!group.is_main()) return;
      folder.emplace();
      for (const auto& [name, bytes] : files) folder->write(name, bytes);
    });
    body(group, *folder);
    group.barrier();
  });
}

std::string name_at(std::size_t steps) { return "step-00000000" + std::to_string(steps) + ".safetensors"; }

}  // namespace

TEST_CASE("a run that moves between rank counts, bucket sizes and sharding saves the bytes of an unbroken one") {
  const auto leg = [](int ranks, bool sharded, const std::string& before, std::size_t from, std::size_t to) {
    const ToyOptions options{.ddp = {.scaler = accel::LossScaler::dynamic({.start = 48, .interval = 2}),
                                     .buckets = {.bytes = std::size_t{40'000} * static_cast<std::size_t>(ranks)},
                                     .sharded = sharded,
                                     .reproducible = true},
                             .sizes = {17001, 0, 3},
                             .global_batch = 6};
    std::map<std::string, std::string> files;
    if (from > 0) files[name_at(from)] = before;
    std::string after;
    in_a_folder(ranks, files, [&](Group& group, const Scratch& folder) {
      ToyRun run(group, options);
      accel::Checkpoints checkpoints(run.ddp, run.optimizer, {.directory = folder.path(), .every = to});
      const std::size_t first = checkpoints.resume(run.sampler);
      CHECK(first == from);
      for (const auto& step : run.sampler.steps(first, to)) {
        run.step(step);
        CHECK(run.ddp.status().step == step.index());
        CHECK(checkpoints.after(step).saved == (step.index() + 1 == to));
      }
      if (group.is_main()) after = folder.read(name_at(to));
    });
    return after;
  };
  const std::string unbroken = leg(1, false, "", 0, 5);
  CHECK((leg(2, false, leg(3, true, leg(2, true, leg(1, false, "", 0, 1), 1, 3), 3, 4), 4, 5) == unbroken));
}

TEST_CASE("buffers, tied weights, working copies and the user's own state come back on every rank") {
  in_a_folder(3, {}, [](Group& group, const Scratch& folder) {
    for (const bool saving : {true, false}) {
      const float fill = saving ? 1 : 0;
      const Floats weights = times(pattern(20'000, {}), fill);
      Model model(group, {weights, Floats(3, fill)});
      DeviceBuffer<accel::bfloat16> copy(group.device(), weights.size());
      model.parameters[0].working_copy = copy.data();
      model.parameters[1].frozen = true;
      model.parameters.push_back(model.parameters[0]);
      model.parameters[2].name = "tied";
      auto statistics = to_device(group, Floats(2, 5 * fill));
      Ddp ddp(group, model.parameters, {.buffers = {{"mean", {2}, statistics.data()}}, .sharded = saving});

      auto average = to_device(group, Floats(6, 7 * fill));
      std::vector<std::int64_t> counts(2, saving ? 9 : 0);
      double best = fill;
      std::size_t epoch = saving ? 4 : 0;
      auto scaler = accel::LossScaler::dynamic({.start = saving ? 32.0F : 1.0F});
      std::string position = saving ? "line " + std::string(rank_of(group) + 1, '\0') : "";
      Floats momentum(ddp.shard().state_size);
      for (const accel::Slice& slice : ddp.shard().slices) {
        std::copy_n(weights.data() + slice.offset, slice.count, momentum.data() + slice.state);
      }

      accel::Checkpoints checkpoints(ddp, {.directory = folder / "made/here"});
      checkpoints.add_bytes("loader", [&] { return position; }, [&](std::string_view bytes) { position = bytes; });
      checkpoints.add({"average \"é\"", {2, 3}, average.data()});
      checkpoints.add("counts", counts);
      checkpoints.add("best", best);
      checkpoints.add("epoch", epoch);
      checkpoints.add("scaler", scaler);
      checkpoints.add_sharded("momentum", momentum);
      CHECK(checkpoints.resume() == (saving ? 0 : 1));
      if (saving) {
        ddp.step([] {});
        checkpoints.save();
        continue;
      }
      CHECK(model.weights(0) == pattern(20'000, {}));
      CHECK(read(group, copy.data(), copy.size()) == pattern(20'000, {}));
      CHECK(model.weights(1) == Floats(3, 1));
      CHECK(group.to_host(statistics) == Floats(2, 5));
      CHECK(group.to_host(average) == Floats(6, 7));
      CHECK(counts == std::vector<std::int64_t>{9, 9});
      CHECK(best == 1);
      CHECK(epoch == 4);
      CHECK(scaler.scale() == 32);
      CHECK(position == std::string("line \0", 6));
      CHECK(momentum == pattern(20'000, {}));
    }
  });
}

TEST_CASE("a stop request saves at the step where all ranks stop") {
  in_a_folder(2, {}, [](Group& group, const Scratch& folder) {
    ToyRun run(group, {.sizes = {3}});
    accel::Checkpoints checkpoints(run.ddp, run.optimizer, {.directory = folder.path(), .every = 1, .keep = 2});
    for (const auto& step : run.sampler.steps(checkpoints.resume(run.sampler), 9)) {
      if (group.rank() == 1 && step.index() == 2) run.ddp.request_stop();
      run.step(step);
      if (checkpoints.after(step).stopping) break;
    }
    CHECK(folder.listing() == name_at(4) + ' ' + name_at(5));
    CHECK_FALSE(group.executor().job().stopped());
  });
}

TEST_CASE("replicas that have drifted apart are not saved") {
  in_a_folder(3, {}, [](Group& group, const Scratch& folder) {
    ToyRun run(group, {.sizes = {3, 3}, .global_batch = 3});
    accel::Checkpoints checkpoints(run.ddp, run.optimizer, {.directory = folder.path()});
    CHECK(checkpoints.resume() == 0);
    if (group.rank() == 1) write(group, run.model.data(1), {99});
    check_throws<accel::NumericError>([&] { checkpoints.save(); }, {"'p1' on rank 1"});
    CHECK(folder.listing().empty());
  });
}

}  // namespace test
