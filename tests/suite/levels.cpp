// The levels of sharding give the same results, and the same files.
#include "layered_run.hpp"
#include "saved_runs.hpp"

#include <support/variable.hpp>

namespace test::sharding_levels {

using Run = LayeredRun<>;

template <class Gradient = float>
Floats train(int ranks, const accel::DataParallelOptions& options) {
  Floats result;
  run_ranks(ranks, [&](Group& group) {
    const Floats mine = LayeredRun<Gradient>(group, options).train(0, 2);
    check_same_on_all_ranks(group, mine);
    if (group.is_main()) result = mine;
  });
  return result;
}

TEST_CASE("reproducible mode gives the same bits at every level of sharding, with whole tensors too") {
  accel::DataParallelOptions options{.scaler = accel::LossScaler::dynamic(), .clip_norm = 5, .reproducible = true};
  const Floats expected = train(1, options);
  CHECK(expected[0] > 5);
  for (const Sharding level : levels) {
    for (const int ranks : {2, 3}) {
      CAPTURE(level);
      CAPTURE(ranks);
      options.sharding = level;
      options.whole_tensors = (ranks == 2) == (level == Sharding::gradients);
      CHECK(train(ranks, options) == expected);
    }
  }
}

TEST_CASE("sharded gradients and weights train like plain ones, also with more ranks than passes, and in 16 bits") {
  const auto check = [expected = train(1, {})](const Floats& found, float tolerance) {
    check_close({found.begin(), found.begin() + 2}, {expected.begin(), expected.begin() + 2}, tolerance);
    // A float that differs in its last bit may round to another bf16.
    check_close({found.begin() + 2, found.end()}, {expected.begin() + 2, expected.end()}, std::max(tolerance, 8e-3F));
  };
  check(train(rank_counts().back(), {.sharding = Sharding::weights}), 1e-5F);
  check(train(2, {.sharding = Sharding::gradients, .whole_tensors = true}), 1e-5F);
  check(train(3, {.buckets = {.wire_type = accel::DataType::f16}, .sharding = Sharding::gradients}), 1e-2F);
  check(train<accel::half>(3, {.sharding = Sharding::weights}), 1e-2F);
  check(train<accel::bfloat16>(2, {.sharding = Sharding::optimizer}), 2e-2F);
}

TEST_CASE("a checkpoint moves between all levels and rank counts, with its frozen weights or their checksum") {
  for (const bool frozen_weights : {true, false}) {
    const auto run = [&](int ranks, Sharding level, const std::string& before, std::size_t from, std::size_t to) {
      return run_between(ranks, before, from, to, [&](Group& group, const Scratch& folder) {
        Run one(group, {.scaler = accel::LossScaler::dynamic(),
                        .reproducible = true,
                        .sharding = level,
                        .whole_tensors = from == 2});
        accel::Checkpoints checkpoints(one.ddp, one.optimizer,
                                       {.directory = folder.path(), .frozen_weights = frozen_weights});
        (void)one.train(checkpoints.resume(one.sampler), to);
        checkpoints.save();
      });
    };
    std::string file;
    std::size_t step = 0;
    for (const Sharding level : {Sharding::weights, Sharding::optimizer, Sharding::weights, Sharding::gradients}) {
      file = run(3 - static_cast<int>(step % 2), level, file, step, step + 1);
      if (++step == 2 && !frozen_weights) break;
    }
    CHECK(file == run(1, Sharding::none, "", 0, step));
    CHECK((file.find("checksum/model/p5") == std::string::npos) == frozen_weights);
  }
}

TEST_CASE("sharded weights are saved as plain ones are, and are loaded from a file or a checkpoint") {
  in_a_folder(3, {}, [](Group& group, const Scratch& folder) {
    Run plain(group, {.reproducible = true});
    accel::Checkpoints checkpoints(plain.ddp, plain.optimizer, {.directory = folder / "run", .frozen_weights = false});
    (void)checkpoints.resume();
    (void)plain.train(0, 1);
    checkpoints.save();
    accel::save_weights(plain.ddp, folder / "plain.safetensors");
    for (const Sharding level : {Sharding::optimizer, Sharding::weights}) {
      Run run(group, {.sharding = level}, false);
      CHECK(run.forward(0, 1) == Floats(17034));
      check_throws<accel::UsageError>([&] { accel::load_weights(run.ddp, folder / "run"); },
                                      {"'p5'", "other values here"});
      for (const char* source : {"plain.safetensors", "run"}) {
        CHECK(accel::load_weights(run.ddp, folder / source).missing.empty());
        CHECK(run.forward() == plain.forward());
      }
      accel::save_weights(run.ddp, folder / "sharded.safetensors");
      CHECK(folder.read("sharded.safetensors") == folder.read("plain.safetensors"));
      check_throws<accel::Error>([&] { accel::save_weights(run.ddp, folder / "plain.safetensors/in/a/file"); },
                                 {"plain.safetensors"});
    }
  });
}

TEST_CASE("ACCEL_CHECK_GRADIENTS names a write outside a scope, and is refused where gradients are sharded") {
  const Variable checking("ACCEL_CHECK_GRADIENTS", "1");
  run_ranks(2, [](Group& group) {
    check_throws<accel::UsageError>([&] { const Run run(group, {.sharding = Sharding::gradients}); },
                                    {"at `optimizer`"});
    Run run(group, {.sharding = Sharding::optimizer});
    (void)run.train(0, 1);
    const auto pass = run.ddp.backward_pass();
    float* kept = nullptr;
    for (const std::size_t unit : {1U, 0U}) {
      const auto scope = pass.use(unit);
      unit == 1 ? (void)(kept = pass.grad(3)) : write(group, kept, {1});
    }
    pass.ready(3);
    check_throws<accel::UsageError>([&] { run.ddp.finish(); }, {"'p3' was written outside the scope of its unit"});
  });
}

}  // namespace test::sharding_levels
