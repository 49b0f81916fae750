// Saving and resuming on every backend. tests/backends/shm has the tests of damaged files, and of folders.
#include "saved_runs.hpp"

#include <accel/detail/checkpoint/stop_poll.hpp>
#include <accel/detail/comm/executor.hpp>

#include <csignal>

namespace test {

TEST_CASE("a run that moves between rank counts, bucket sizes and sharding saves the bytes of an unbroken one") {
  const auto leg = [](int ranks, bool sharded, const std::string& before, std::size_t from, std::size_t to) {
    const ToyOptions options{.ddp = {.scaler = accel::LossScaler::dynamic({.start = 48, .interval = 2}),
                                     .buckets = {.bytes = std::size_t{40'000} * static_cast<std::size_t>(ranks)},
                                     .sharded = sharded,
                                     .reproducible = true},
                             .sizes = {17001, 0, 3},
                             .global_batch = 6};
    return run_between(ranks, before, from, to, [&](Group& group, const Scratch& folder) {
      ToyRun run(group, options);
      accel::Checkpoints checkpoints(run.ddp, run.optimizer, {.directory = folder.path(), .every = to});
      const std::size_t first = checkpoints.resume(run.sampler);
      CHECK(first == from);
      for (const auto& step : run.sampler.steps(first, to)) {
        run.step(step);
        CHECK(run.ddp.status().step == step.index());
        CHECK(checkpoints.after(step).saved == (step.index() + 1 == to));
      }
    });
  };
  const std::string unbroken = leg(1, false, "", 0, 5);
  CHECK((leg(2, false, leg(3, true, leg(2, true, leg(1, false, "", 0, 1), 1, 3), 3, 4), 4, 5) == unbroken));
}

TEST_CASE("one checkpoint holds several models, each with its own count of steps, on any rank count") {
  for (const bool from_group : {false, true}) {
    const auto leg = [&](int ranks, bool sharded, const std::string& before, std::size_t from, std::size_t to) {
      return run_between(ranks, before, from, to, [&](Group& group, const Scratch& folder) {
        const auto scaler = accel::LossScaler::dynamic({.start = 4, .interval = 2});
        ToyRun generator(group, {.ddp = {.scaler = scaler, .reproducible = true}, .sizes = {5}, .global_batch = 2});
        ToyRun critic(
            group,
            {.ddp = {.scaler = scaler, .sharded = sharded, .reproducible = true}, .sizes = {8200}, .global_batch = 2});
        Floats visits(critic.ddp.shard().state_size);
        const accel::CheckpointOptions options{.directory = folder.path(), .every = to};
        auto checkpoints = from_group ? accel::Checkpoints(group, options)
                                      : accel::Checkpoints(generator.ddp, generator.optimizer, options);
        checkpoints.add("critic", critic.ddp, critic.optimizer);
        if (from_group) checkpoints.add("generator", generator.ddp, generator.optimizer);
        checkpoints.add_sharded("visits", critic.ddp, visits);
        REQUIRE(checkpoints.resume(generator.sampler) == from);
        for (const auto& step : generator.sampler.steps(from, to)) {
          for (const auto& its_own : critic.sampler.steps(2 * step.index(), 2 * step.index() + 2)) {
            critic.step(its_own);
            CHECK(critic.ddp.status().step == its_own.index());
          }
          for (float& count : visits) ++count;
          generator.step(step);
          CHECK(checkpoints.after(step).saved == step.is_last());
        }
      });
    };
    const std::string unbroken = leg(1, false, "", 0, 3);
    check_mentions(unbroken, {"models/critic/optimizer/first_moment/p0", "models/critic/user/visits/p0"});
    CHECK((leg(1, false, leg(2, !from_group, leg(2, from_group, "", 0, 1), 1, 2), 2, 3) == unbroken));
  }
}

TEST_CASE("a run that follows the advice for a new phase can stop and resume in either phase") {
  constexpr std::size_t second_phase = 2;
  const auto leg = [](int ranks, const std::string& before, std::size_t from, std::size_t to) {
    return run_between(ranks, before, from, to, [&](Group& group, const Scratch& folder) {
      Model model = Model::zeros(group, {1, 1});
      const accel::DistributedSampler sampler(group, {.size = 8, .global_batch = 2, .shuffle = false});
      std::vector<accel::Parameter> head_alone = model.parameters;
      head_alone[0].frozen = true;
      Ddp head(group, head_alone);
      accel::Sgd head_optimizer(head, {.lr = 1, .momentum = 0.5});
      Ddp whole(group, model.parameters, {.sharded = true});
      const auto rates = accel::Schedule::tabulate(2, [](std::uint64_t k) { return k == 0 ? 4.0 : 2.0; });
      accel::Sgd whole_optimizer(whole, {.lr = rates, .momentum = 0.5});

      accel::Checkpoints checkpoints(group, {.directory = folder.path(), .every = 1});
      checkpoints.add("head", head, head_optimizer);
      checkpoints.add("whole", whole, whole_optimizer);
      for (const auto& step : sampler.steps(checkpoints.resume(sampler), to)) {
        auto& ddp = step.index() < second_phase ? head : whole;
        auto& optimizer = step.index() < second_phase ? head_optimizer : whole_optimizer;
        for (const auto& batch : step) {
          Floats sum(1);
          for (const std::size_t sample : batch.indices()) sum[0] += static_cast<float>(2 * sample);
          model.backward(ddp.backward_pass(batch), {&ddp == &head ? Floats() : sum, sum},
                         static_cast<double>(batch.size()));
        }
        ddp.step(optimizer);
        if (checkpoints.after(step).stopping) return;
      }
      if (to < 4) return;
      // The gradients are 1, 5, 9 and 13. Momentum and the schedule begin again with the third.
      CHECK(model.weights(0) == Floats{-4 * 9 - 2 * (4.5F + 13)});
      CHECK(model.weights(1) == plus(model.weights(0), {-1 - (0.5F + 5)}));
    });
  };
  leg(1, leg(2, leg(1, leg(2, "", 0, 1), 1, 2), 2, 3), 3, 4);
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

TEST_CASE("a save waits while an added model accumulates gradients over several steps of the run") {
  in_a_folder(2, {}, [](Group& group, const Scratch& folder) {
    for (const std::size_t last : {5U, 8U}) {
      Model model = Model::zeros(group, {1});
      Ddp ddp(group, model.parameters);
      accel::Sgd optimizer(ddp, {.lr = 1});
      accel::Checkpoints checkpoints(group, {.directory = folder.path(), .every = 3});
      checkpoints.add("critic", ddp, optimizer);
      for (std::size_t step = checkpoints.resume(); step < last; ++step) {
        if (group.rank() == 1) model.backward(ddp.backward_pass({.last = step % 4 == 3}), {{static_cast<float>(step)}});
        if (step % 4 == 3) ddp.step(optimizer);
        CHECK(checkpoints.after(step).saved == (step % 4 == 3));
      }
      CHECK(model.weights() == Floats{last == 5 ? -1.5F : -7});
    }
  });
}

TEST_CASE("a stop request in the last step of a phase stops the next") {
  in_a_folder(2, {}, [](Group& group, const Scratch& folder) {
    ToyRun first(group, {.sizes = {3}});
    ToyRun second(group, {.sizes = {3}});
    accel::Checkpoints checkpoints(group, {.directory = folder.path()});
    checkpoints.add("first", first.ddp, first.optimizer);
    checkpoints.add("second", second.ddp, second.optimizer);
    for (const auto& step : first.sampler.steps(checkpoints.resume(first.sampler), 9)) {
      if (group.rank() == 1 && step.index() == 1) first.ddp.request_stop();
      (step.index() < 2 ? first : second).step(step);
      if (checkpoints.after(step).stopping) break;
    }
    CHECK(folder.listing() == name_at(5));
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

TEST_CASE("a signal stops a run of long steps after the step in hand, and any other within three steps") {
  using Poll = accel::detail::StopPoll<Backend>;
  for (const double seconds : {Poll::long_step, 0.0}) {
    in_a_folder(2, {}, [&](Group& group, const Scratch& folder) {
      ToyRun run(group, {.sizes = {3}, .global_batch = 2});
      accel::Checkpoints checkpoints(run.ddp, run.optimizer, {.directory = folder.path()});
      std::size_t made = 0;
      for (const auto& step : run.sampler.steps(checkpoints.resume(run.sampler), 9)) {
        if (group.rank() == 1) accel::detail::sleep_for(seconds);
        if (group.rank() == 1 && step.index() == 2) (void)std::raise(SIGUSR1);
        run.step(step);
        ++made;
        if (checkpoints.after(step).stopping) break;
      }
      const bool at_once = seconds > 0 || (Group::Device::host_memory && group.world().local_size == group.size());
      CHECK(made <= (at_once ? 3 : Group::Device::host_memory ? 4 : 6));
      CHECK(folder.listing() == name_at(made));
      CHECK(group.executor().job().stopped());
    });
  }
}

TEST_CASE("ranks are asked about signals while one of them has long steps, and short steps seldom pay for it") {
  using Poll = accel::detail::StopPoll<Backend>;
  run_ranks(2, [](Group& group) {
    if (Group::Device::host_memory && group.world().local_size == group.size()) return;  // These are always asked.
    static thread_local double time = 0;
    Poll poll(group, [] { return time; });
    const auto calls_in = [&](std::size_t steps, double seconds) {
      const std::uint64_t before = calls_made(group);
      for (std::size_t step = 0; step < steps; ++step) {
        if (group.rank() == 1) time += seconds;
        CHECK_FALSE(poll.after_step(false, {}));
      }
      return calls_made(group) - before;
    };
    constexpr std::size_t cycle = Poll::period + Poll::lag;
    CHECK(calls_in(2, 0) == 2);
    CHECK(calls_in(Poll::period - 2, 0) + calls_in(1, 9) + calls_in(cycle + 3, 0) == 2);  // With one evaluation.
    CHECK(calls_in(cycle, 9) == 1);
    CHECK(calls_in(5, 9) == 5);
    CHECK(calls_in(5, 0) == 2);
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
