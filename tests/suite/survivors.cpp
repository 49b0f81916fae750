// A rank is lost at a chosen point. It has a folder of its own, so what the others' folder holds is their work.
#include "saved_runs.hpp"

#include <support/captured_log.hpp>

#include <functional>
#include <stdexcept>
#include <string>

namespace test::survivors {

using Checkpoints = accel::Checkpoints<Backend>;
using Step = accel::DistributedSampler::Step;
using Body = FunctionRef<void(Group&, const accel::CheckpointOptions&)>;

/// The barrier makes sure that every step so far is whole on all ranks.
void lose(Group& group, int victim) {
  group.barrier();
  if (group.rank() != victim) return;
  accel::detail::sleep_for(0.05);
  group.executor().job().fail("it is gone", accel::detail::Failure::Kind::lost);
  group.executor().job().check();
}

/// Returns the log of a job of three ranks that must fail.
std::string run_and_lose(const Scratch& folder, int victim, Body body) {
  const Scratch elsewhere;
  return captured_log([&] {
    CHECK_THROWS(run_ranks(
        3, [&](Group& group) { body(group, {.directory = (group.rank() == victim ? elsewhere : folder).path()}); }));
  });
}

/// A run with state of every kind, all of which changes before a step's update and again after it.
class Stateful {
 public:
  explicit Stateful(Group& group)
      : group_(group),
        statistics_(group.device(), 301),
        average_(group.device(), 20003),
        run(group, {.ddp = {.scaler = accel::LossScaler::dynamic({.start = 4, .interval = 2}),
                            .buffers = {{"statistics", {301}, statistics_.data()}},
                            .reproducible = true}}) {}

  void add_to(Checkpoints& checkpoints) {
    checkpoints.add_replicated("number", number_);
    checkpoints.add_replicated("list", list_);
    checkpoints.add_replicated("average", average_);
    checkpoints.add_replicated("scaler", scaler_);
    checkpoints.add_replicated("text", [this] { return text_; }, [this](std::string_view text) { text_ = text; });
  }

  void change() {
    ++number_;
    list_[1] += 0.5F;
    text_ += 'x';
    (void)scaler_.update(accel::GradientReport{});
    group_.copy(Floats(statistics_.size(), static_cast<float>(number_)), statistics_);
    group_.copy(std::vector(average_.size(), static_cast<std::uint8_t>(number_)), average_);
    run.optimizer.set_lr_scale(1.0 / number_);
    number_ % 2 == 0 ? run.ddp.unfreeze({3}) : run.ddp.freeze({3});
  }

 private:
  Group& group_;
  int number_ = 0;
  Floats list_ = Floats(3);
  std::string text_;
  accel::LossScaler scaler_ = accel::LossScaler::dynamic({.interval = 3});
  DeviceBuffer<float> statistics_;
  DeviceBuffer<std::uint8_t> average_;

 public:
  ToyRun run;
};

TEST_CASE("whichever rank is lost in a step, the others save the very file that a checkpoint before it would be") {
  const auto train = [](Group& group, const accel::CheckpointOptions& options, int victim) {
    Stateful state(group);
    Checkpoints checkpoints(state.run.ddp, state.run.optimizer, options);
    state.add_to(checkpoints);
    for (const auto& step : state.run.sampler.steps(checkpoints.resume(state.run.sampler), 4)) {
      state.change();
      state.run.passes(step);
      if (step.index() == 3) lose(group, victim);
      state.run.ddp.step(state.run.optimizer);
      if (step.index() < 3) state.change();
      (void)checkpoints.after(step);
    }
  };
  const std::string expected = run_between(3, "", 0, 3, [&](Group& group, const Scratch& folder) {
    train(group, {.directory = folder.path(), .every = 3}, -1);
  });
  for (const int victim : {0, 2}) {
    const Scratch folder;
    const std::string log =
        run_and_lose(folder, victim, [&](Group& group, const auto& options) { train(group, options, victim); });
    check_mentions(log, {"has saved the 3 steps made so far"});
    REQUIRE(folder.listing() == name_at(3));
    CHECK((folder.read(name_at(3)) == expected));
  }
}

/// Rank 1 is lost in the third step, just before `between` or else `before_after` makes a collective.
struct Scene {
  accel::DataParallelOptions ddp = {};
  std::function<void(Checkpoints&, int& number)> prepare = [](auto&, auto&) {};
  std::function<void(Group&, ToyRun&)> before_after = {};
  std::function<void(Group&, ToyRun&)> between = [](auto&, auto&) {};
  bool save_on_failure = true;
  bool calls_after = true;
};

/// The folder's files, and then the log.
std::string play(const Scene& scene) {
  const Scratch folder;
  const std::string log = run_and_lose(folder, 1, [&](Group& group, accel::CheckpointOptions options) {
    ToyRun run(group, {.ddp = scene.ddp});
    int number = 0;
    options.save_on_failure = scene.save_on_failure;
    Checkpoints checkpoints(run.ddp, run.optimizer, options);
    scene.prepare(checkpoints, number);
    for (const auto& step : run.sampler.steps(checkpoints.resume(run.sampler), 3)) {
      run.step(step);
      if (step.index() == 2 && scene.before_after) scene.before_after(group, run);
      if (scene.calls_after) (void)checkpoints.after(step);
    }
    scene.between(group, run);
    lose(group, 1);
    group.barrier();
  });
  return '[' + folder.listing() + "] " + log;
}

void lose_in_logging(Group& group, ToyRun& /*run*/) {
  lose(group, 1);
  (void)group.all_reduce(1.0);
}

TEST_CASE("a step is saved even if the program's own collective fails before after(), unless it has state of its own") {
  check_mentions(play({.before_after = lose_in_logging}), {'[' + name_at(3) + ']'});
  const auto add = [](Checkpoints& checkpoints, int& number) { checkpoints.add_replicated("number", number); };
  check_mentions(play({.prepare = add}), {'[' + name_at(3) + ']'});
  check_mentions(play({.prepare = add, .before_after = lose_in_logging}), {"[] ", "after() had not been called yet"});
}

TEST_CASE("where the step's state cannot be had, survivors save nothing and say why") {
  const auto check_refused = [](const Scene& scene, std::string_view why) {
    check_mentions(play(scene), {"[] ", "cannot save", why, "falls back to the newest checkpoint"});
  };
  check_refused({.ddp = {.sharded = true}}, "only a shard of 'optimizer/first_moment/p");
  check_refused({.prepare = [](Checkpoints& checkpoints, int& number) { checkpoints.add("n", number); }},
                "'user/n' was not added with add_replicated");
  check_refused({.prepare = [](Checkpoints& checkpoints, int& number) { checkpoints.add_per_rank("n", number); }},
                "its own 'per_rank/n'");
  check_refused({.between = [](Group& group, ToyRun& run) { write(group, run.model.data(3), Floats(300, 1)); }},
                "had changed 'model/p3'");
  check_refused({.between = [](Group& /*group*/, ToyRun& run) { run.ddp.sync_weights(); }}, "sync_weights()");
  const auto leaves_update = [](Group& group, ToyRun& run) {
    run.passes(run.sampler.step(3));
    run.ddp.step([&] { lose_in_logging(group, run); });
  };
  check_refused({.between = leaves_update}, "an update was cut off");
}

TEST_CASE("state that is declared replicated and differs is named in the first step, and no rank saves it alone") {
  const auto add = [](Checkpoints& checkpoints, int& number) {
    number = static_cast<int>(::gettid());
    checkpoints.add_replicated("number", number);
  };
  check_mentions(play({.prepare = add}), {"[] ", "'user/number' differs on ranks 1-2", "differs among the ranks"});
}

TEST_CASE("nothing is saved after the program's own error, on request, or in a folder that is kept for the best step") {
  const auto throws = [](Group& group, ToyRun& /*run*/) {
    if (group.rank() == 1) throw std::runtime_error("the loss has diverged");
  };
  for (const Scene& scene : {Scene{.between = throws}, Scene{.save_on_failure = false}, Scene{.calls_after = false}}) {
    const std::string outcome = play(scene);
    CHECK(outcome.starts_with("[] "));
    CHECK(outcome.find("save") == std::string::npos);
  }
}

/// Three steps of an optimizer of the program's own, and then rank 1 is lost. `add` declares that optimizer's array.
std::string lose_after_own_updates(FunctionRef<void(Checkpoints&, Floats&)> add,
                                   FunctionRef<void(Group&, Floats&)> then) {
  const Scratch folder;
  const std::string log = run_and_lose(folder, 1, [&](Group& group, const auto& options) {
    Model model = Model::zeros(group, {4});
    Ddp ddp(group, model.parameters);
    Floats momentum(ddp.shard().state_size);
    Checkpoints checkpoints(ddp, options);
    add(checkpoints, momentum);
    for (std::size_t step = checkpoints.resume(); step < 3; ++step) {
      model.backward(ddp.backward_pass(), {Floats(4, 1)});
      ddp.step([&] { ++momentum[0]; });
      (void)checkpoints.after(step);
    }
    then(group, momentum);
    lose(group, 1);
    group.barrier();
  });
  return '[' + folder.listing() + "] " + log;
}

TEST_CASE("an array that is not copied is saved only if it was declared to change in updates alone, and did") {
  const auto declare = [](Checkpoints& checkpoints, Floats& array) {
    checkpoints.add_replicated("momentum", array, accel::Changes::only_in_update);
  };
  const auto nothing = [](Group& /*group*/, Floats& /*array*/) {};
  check_mentions(lose_after_own_updates(declare, nothing), {'[' + name_at(3) + ']'});
  check_mentions(lose_after_own_updates(declare, [](Group& /*group*/, Floats& array) { ++array[0]; }),
                 {"[] ", "had changed 'user/momentum'"});
  check_mentions(
      lose_after_own_updates(
          [](Checkpoints& checkpoints, Floats& array) { checkpoints.add_sharded("momentum", array); }, nothing),
      {"[] ", "was not added with add_replicated"});
}

TEST_CASE("of two Checkpoints that are in use together neither saves alone, but an earlier phase's is no hindrance") {
  for (const bool together : {true, false}) {
    const Scratch folder;
    const Scratch other;
    (void)run_and_lose(folder, 1, [&](Group& group, const auto& options) {
      Checkpoints first(group, {.directory = other.path()});
      (void)first.after(first.resume());
      first.save();
      Checkpoints second(group, options);
      (void)second.after(second.resume());
      if (together) (void)first.after(1);
      lose(group, 1);
      group.barrier();
    });
    CHECK(folder.listing() == (together ? "" : name_at(1)));
    CHECK(other.listing() == name_at(1));
  }
}

TEST_CASE("survivors keep the last checkpoint that all ranks made, even one that was still being written") {
  const Scratch folder;
  (void)captured_log([&] {
    CHECK_THROWS(run_ranks(3, [&](Group& group) {
      Floats values(1 << 22);
      Checkpoints checkpoints(group, {.directory = folder.path(), .keep = 1, .background = true});
      checkpoints.add_replicated("values", values);
      for (std::size_t step = checkpoints.resume(); step < 3; ++step) {
        (void)checkpoints.after(step);
        if (step < 2) checkpoints.save();
      }
      lose(group, 1);
      group.barrier();
    }));
  });
  CHECK(folder.listing() == name_at(2) + ' ' + name_at(3));
}

TEST_CASE("an optimizer that is destroyed before the checkpoints is not read") {
  const Scratch folder;
  const std::string log = run_and_lose(folder, 1, [](Group& group, const auto& options) {
    Model model = Model::zeros(group, {4});
    Ddp ddp(group, model.parameters);
    Checkpoints checkpoints(ddp, options);
    accel::AdamW optimizer(ddp);
    checkpoints.add(optimizer);
    const std::size_t first = checkpoints.resume();
    model.backward(ddp.backward_pass(), {Floats(4, 1)});
    ddp.step(optimizer);
    (void)checkpoints.after(first);
    lose(group, 1);
    group.barrier();
  });
  check_mentions(log, {"destroyed before the Checkpoints"});
  CHECK(folder.listing().empty());
}

TEST_CASE("a stop that the program has asked for comes at the same step, whenever a rank is lost before it") {
  const auto train = [](Group& group, const accel::CheckpointOptions& options, std::size_t lost_in) {
    ToyRun run(group, {});
    int heard = 0;
    run.ddp.on_status([&](const accel::StepStatus& /*status*/) {
      if (++heard == 2) run.ddp.request_stop();
    });
    Checkpoints checkpoints(run.ddp, run.optimizer, options);
    checkpoints.add_replicated("heard", heard);
    for (const auto& step : run.sampler.steps(checkpoints.resume(run.sampler), 9)) {
      if (step.index() == lost_in) lose(group, 1);
      run.step(step);
      if (checkpoints.after(step).stopping) return (void)CHECK(step.index() == 6);
    }
    FAIL_CHECK("it did not stop");
  };
  for (const std::size_t step : {2U, 4U, 6U}) {
    const Scratch folder;
    (void)run_and_lose(folder, 1, [&](Group& group, const auto& options) { train(group, options, step); });
    (void)run_between(2, folder.read(name_at(step)), step, 7,
                      [&](Group& group, const Scratch& next) { train(group, {next.path()}, 9); });
  }
}

TEST_CASE("a listener's state hears of each step once, across a lost rank") {
  const auto train = [](Group& group, const accel::CheckpointOptions& options, int victim) {
    ToyRun run(group, {.ddp = {.reproducible = true}});
    std::string heard;
    run.ddp.on_status([&](const accel::StepStatus& status) {
      heard += accel::detail::cat(status.step, ' ', status.updates, ' ', status.loss, ' ', status.norm, '\n');
    });
    Checkpoints checkpoints(run.ddp, run.optimizer, options);
    checkpoints.add_replicated("heard", [&] { return heard; }, [&](std::string_view text) { heard = text; });
    for (const auto& step : run.sampler.steps(checkpoints.resume(run.sampler), 6)) {
      if (step.index() == 4) lose(group, victim);
      run.step(step);
      (void)checkpoints.after(step);
    }
    checkpoints.save();
  };
  const auto to_the_end = [&](Group& group, const Scratch& folder) { train(group, {folder.path()}, -1); };
  const Scratch folder;
  (void)run_and_lose(folder, 0, [&](Group& group, const auto& options) { train(group, options, 0); });
  REQUIRE(folder.listing() == name_at(4));
  const auto heard_in = [](const std::string& file) {
    const Scratch place;
    place.write("file", file);
    return accel::Safetensors(place / "file").bytes("user/heard");
  };
  CHECK(heard_in(run_between(2, folder.read(name_at(4)), 4, 6, to_the_end)) ==
        heard_in(run_between(2, "", 0, 6, to_the_end)));
}

}  // namespace test::survivors
