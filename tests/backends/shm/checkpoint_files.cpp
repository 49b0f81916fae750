// Checkpoints among damaged files, full disks and changed programs. None of it depends on the backend.
#include "checkpoint_runs.hpp"

#include <accel/detail/base/fd.hpp>
#include <accel/detail/checkpoint/folder.hpp>

#include <sys/resource.h>
#include <csignal>

namespace test {

namespace {

#ifdef ACCEL_TESTS_SANITIZED
constexpr bool sanitized = true;  // Their shadow memory would be counted.
#else
constexpr bool sanitized = false;
#endif

}  // namespace

TEST_CASE("the checksum is zlib's CRC-32, however the bytes are cut") {
  CHECK(accel::detail::Crc32().add("123456789").value() == 0xCBF43926U);
  CHECK(accel::detail::Crc32().add("The quick brown f").add("ox jumps over the lazy dog").value() == 0x414FA339U);
}

TEST_CASE("every flipped byte and every cut of a checkpoint is noticed") {
  const Scratch folder;
  fill(folder);
  const std::string good = folder.read(newer);
  for (std::size_t at = 0; at < good.size(); ++at) {
    CAPTURE(at);
    std::string flipped = good;
    flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
    for (const std::string& bytes : {flipped, good.substr(0, at), good + good.substr(at)}) {
      folder.write(newer, bytes);
      CHECK_THROWS_AS(accel::detail::CheckpointReader(folder / newer), accel::detail::DamagedFile);
    }
  }
}

TEST_CASE("a damaged checkpoint falls back to the last good one with a notice, and is kept") {
  const Scratch folder;
  constexpr std::size_t size = 1'100'000;  // More than one chunk.
  fill(folder, size);
  std::string bytes = folder.read(newer);
  bytes.back() ^= 1;
  folder.write(newer, bytes);
  folder.write("checkpoint.partial", "left by a kill");
  folder.write("step-3.txt", "the user's");
  const std::string log =
      captured_log([&] { on_two_ranks([&](Group& group) { CHECK(count_to(group, folder.path(), 2, size) == 1); }); });
  check_mentions(log, {newer, "does not match its checksum", "Falling back to", older});
  CHECK(folder.listing() == accel::detail::cat(older, ' ', newer, ' ', newer, ".damaged step-3.txt"));
}

TEST_CASE("a checkpoint that cannot be used is refused on all ranks, and nothing is overwritten") {
  const Scratch folder;
  fill(folder);
  const auto resume = [&](Group& group) { count_to(group, folder.path(), 5); };
  SUBCASE("none is good") {
    folder.write(older, "");
    folder.write(newer, folder.read(newer).substr(0, 100));
    check_refused(folder, resume, {"no checkpoint is good", older, "cut short", newer, "no whole header"});
    for (const char* name : {older, newer})
      REQUIRE(std::rename((folder / name).c_str(), (folder / name + ".away").c_str()) == 0);
    check_resumes_at(folder.path(), 0);
  }
  SUBCASE("a newer version") {
    std::string bytes = folder.read(newer);
    bytes[bytes.find(R"(format":"1)") + 9] = '2';
    const std::size_t rest = 8 + accel::detail::header_start.size() + 8;
    const auto crc = accel::detail::Crc32().add(bytes.substr(rest, bytes.size() - rest - 4 * sizeof(float))).value();
    folder.write(newer, bytes.replace(rest - 8, 8, accel::detail::hex32(crc)));
    check_refused(folder, resume, {newer, "format version 2", "up to 1"});
  }
  SUBCASE("a copy under another step's name") {
    folder.write(newer, folder.read(older));
    check_refused(folder, resume, {"after 1 step", older});
    REQUIRE(std::rename((folder / newer).c_str(), (folder / older).c_str()) == 0);
    check_resumes_at(folder.path(), 1);
  }
  SUBCASE("another shape") {
    check_refused(folder, [&](Group& group) { count_to(group, folder.path(), 5, 6); },
                  {"another model", "'user/values' [4] f32", "'user/values' [6] f32"});
  }
  SUBCASE("fewer or more tensors") {
    Floats values(4);
    const auto with = [&](const std::vector<std::string>& names) {
      return [&, names](Group& group) {
        accel::Checkpoints checkpoints(group, {.directory = folder.path()});
        for (const std::string& name : names) checkpoints.add(name, values);
        (void)checkpoints.resume();
      };
    };
    check_refused(folder, with({}), {"'user/values' [4] f32, which this program does not"});
    check_refused(folder, with({"values", "more"}), {"it lacks 'user/more'"});
    check_refused(folder, with({"one", "two"}), {"it has 'user/values'", "it lacks 'user/one'", "it lacks 'user/two'"});
    check_refused(folder, with({"values", "values"}), {"two tensors", "'user/values'"});
    check_refused(folder, with({"caf\xE9"}), {"not UTF-8"});
  }
  SUBCASE("another job has the folder") {
    accel::detail::CheckpointFolder other(folder.path());
    other.claim();
    check_refused(folder, resume, {"another job", folder.path()});
  }
  SUBCASE("the folder is a file") {
    check_refused<accel::SystemError>(folder, [&](Group& group) { count_to(group, folder / older, 1); },
                                      {older, "Not a directory"});
  }
}

TEST_CASE("a failed write is an error on all ranks, and leaves the earlier checkpoints whole") {
  const Scratch folder;
  fill(folder, 100'000);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  const auto fill_the_disk = [&](Group& group) {
    const rlimit small{200'000, before.rlim_max};
    group.main_first([&] { ::setrlimit(RLIMIT_FSIZE, &small); });
    count_to(group, folder.path(), 3, 100'000);
  };
  check_refused<accel::SystemError>(folder, fill_the_disk, {"saving", "step-000000003", "File too large"});
  ::setrlimit(RLIMIT_FSIZE, &before);
  (void)std::signal(SIGXFSZ, handler);
}

TEST_CASE("a save that has failed is made when the program tries again") {
  const Scratch folder;
  on_two_ranks([&](Group& group) {
    bool fails = true;
    accel::Checkpoints checkpoints(group, {.directory = folder.path(), .every = 1});
    const auto save = [&] { return std::exchange(fails, false) ? throw accel::UsageError("not now") : ""; };
    checkpoints.add_bytes("loader", save, [](std::string_view) {});
    CHECK(checkpoints.resume() == 0);
    check_throws<accel::UsageError>([&] { (void)checkpoints.after(0); }, {"not now"});
    CHECK(checkpoints.after(0).saved);
  });
  CHECK(folder.listing() == older);
}

TEST_CASE("a resume is told of another clip_norm, and of single parameters' weight decay") {
  const Scratch folder;
  const auto train = [&](std::optional<double> limit, std::optional<float> decay) {
    on_two_ranks([&](Group& group) {
      Model model = Model::zeros(group, {1, 1});
      model.parameters[1].weight_decay = decay;
      Ddp ddp(group, model.parameters, {.clip_norm = limit});
      accel::Checkpoints checkpoints(ddp, {.directory = folder.path()});
      (void)checkpoints.resume();
      ddp.step([] {});
      checkpoints.save();
    });
  };
  train({}, {});
  check_mentions(captured_log([&] { train(5, 0.5F); }), {"had clip_norm none, and now has clip_norm 5.",
                                                         "has weight_decay of single parameters 0.5 (1 tensor)."});
}

TEST_CASE("saving and loading stream, and hold no second copy in memory") {
  const auto peak_kib = [] {
    const std::string status = accel::detail::read_file("/proc/self/status").value();
    return std::stol(status.substr(status.find("VmHWM:") + 6));
  };
  const Scratch folder;
  std::vector<std::uint8_t> values(64 << 20, 1);
  for (const std::size_t resumed_at : {0U, 1U}) {
    accel::launch_threads<Backend>(1, [&](Group& group) {
      accel::Checkpoints checkpoints(group, {.directory = folder.path(), .every = 1});
      checkpoints.add("values", values);
      const accel::detail::Fd reset(::open("/proc/self/clear_refs", O_WRONLY | O_CLOEXEC));
      REQUIRE(accel::detail::write_all(reset.get(), "5"));  // Starts the peak afresh.
      const long before = peak_kib();
      CHECK(checkpoints.resume() == resumed_at);
      if (resumed_at == 0) CHECK(checkpoints.after(0).saved);
      if (!sanitized) CHECK(peak_kib() - before < 16 << 10);
    });
  }
}

TEST_CASE("a resume is refused for other sampler settings, and is told of other optimizer settings, naming each") {
  const Scratch folder;
  const auto train = [&](const accel::SamplerOptions& order, double rate, double decay) {
    return [&, order, rate, decay](Group& group) {
      ToyRun run(group, {.sizes = {3}});
      ToyRun critic(group, {.sizes = {3}});
      const accel::DistributedSampler sampler(group, order);
      accel::AdamW optimizer(run.ddp, {.lr = rate, .weight_decay = decay});
      accel::Sgd sgd(critic.ddp, {.lr = 1, .weight_decay = 2 * decay});
      accel::Checkpoints checkpoints(run.ddp, optimizer, {.directory = folder.path(), .every = 1});
      checkpoints.add("critic", critic.ddp, sgd);
      for (const auto& step : sampler.steps(checkpoints.resume(sampler), 2)) {
        run.passes(step);
        run.ddp.step(optimizer);
        CHECK(checkpoints.after(step).saved);
      }
    };
  };
  const accel::SamplerOptions order{.size = 24, .global_batch = 4};
  on_two_ranks(train(order, 0.5, 0.1));
  check_refused(folder, train({.size = 24, .global_batch = 6, .seed = 7}, 0.5, 0.1),
                {"then: global_batch = 4\n  now:  global_batch = 6\n  then: seed = 0\n  now:  seed = 7\nUse"});
  check_mentions(
      captured_log([&] { on_two_ranks(train(order, 0.25, 0.3)); }),
      {"had learning rate 0.5", "has learning rate 0.25", "had weight_decay 0.1, and now has weight_decay 0.3.",
       "had weight_decay 0.2 for 'critic', and now has weight_decay 0.6 for 'critic'."});
}

TEST_CASE("a model that could not be resumed as it was added is refused in the first run") {
  const Scratch folder;
  on_two_ranks([&](Group& group) {
    using accel::UsageError;
    ToyRun run(group, {.sizes = {3}});
    Group other = group.split(0);
    ToyRun stranger(other, {.sizes = {3}});
    Floats state(run.ddp.shard().state_size);
    accel::Checkpoints bare(group, {.directory = folder / "bare"});
    check_throws<UsageError>([&] { bare.add_sharded("state", run.ddp, state); }, {"add it first"});
    check_throws<UsageError>([&] { bare.add("", run.ddp); }, {"without a name"});
    check_throws<UsageError>([&] { bare.add("far", stranger.ddp); }, {"'far'", "another group"});
    check_throws<UsageError>([&] { bare.add("critic", run.ddp, stranger.optimizer); }, {"another DataParallel"});
    bare.add("critic", run.ddp);
    bare.add_sharded("state", run.ddp, state);
    check_throws<UsageError>([&] { bare.add("again", run.ddp); }, {"'again'", "Add it once"});
    accel::Checkpoints whole(group, {.directory = folder / "whole"});
    whole.add("critic", run.ddp, run.optimizer);
    CHECK(bare.resume() + whole.resume() == 0);

    run.step(run.sampler.step(0));
    check_throws<UsageError>([&] { (void)bare.after(0); }, {"add(\"critic\", ddp, optimizer)"});
    check_throws<UsageError>([&] { whole.save(); }, {"'critic' came before save()", "Call after()"});
    check_throws<UsageError>([&] { (void)whole.interrupted(); }, {"before interrupted()"});
    (void)whole.after(0);
    whole.save();
    accel::Checkpoints late(group, {.directory = folder / "late"});
    late.add("critic", run.ddp, run.optimizer);
    check_throws<UsageError>([&] { (void)late.resume(); }, {"'critic'", "before resume()"});

    ToyRun critic(group, {.sizes = {3}});
    accel::Checkpoints early(run.ddp, run.optimizer, {.directory = folder / "early"});
    early.add("critic", critic.ddp, critic.optimizer);
    CHECK(early.resume() == 0);
    run.step(run.sampler.step(1));
    // A stop here would lose the critic's step.
    check_throws<UsageError>([&] { (void)early.interrupted(); }, {"came before interrupted()"});
    (void)early.after(1);
    critic.step(critic.sampler.step(0));
    check_throws<UsageError>([&] { (void)early.after(1); }, {"'critic' came before after()"});
  });
}

TEST_CASE("phases that have a folder each can share a sampler, and resume in either") {
  const auto train = [](const Scratch& folder, std::size_t last) {
    Floats weights;
    on_two_ranks([&](Group& group) {
      Model model = Model::zeros(group, {1});
      const accel::DistributedSampler sampler(group, {.size = 8, .global_batch = 2});
      for (const std::size_t first : {0U, 2U}) {
        Ddp ddp(group, model.parameters);
        accel::AdamW optimizer(ddp, {.lr = accel::WarmupLinear{1, 2, 3}});
        accel::Checkpoints checkpoints(ddp, optimizer, {.directory = folder / std::to_string(first), .every = 1});
        for (const auto& step : sampler.steps(first + checkpoints.resume(sampler), first + 2)) {
          if (step.index() == last) return;
          model.backward(ddp.backward_pass(step[0]), {{static_cast<float>(step[0].indices()[0])}});
          ddp.step(optimizer);
          (void)checkpoints.after(step.index() - first);
        }
      }
      if (group.is_main()) weights = model.weights();
    });
    return weights;
  };
  const Scratch broken;
  train(broken, 1);
  train(broken, 3);
  CHECK(train(broken, 4).at(0) == train(Scratch(), 4).at(0));
}

TEST_CASE("Checkpoints refuses calls that would lose work") {
  const Scratch folder;
  fill(folder);
  accel::launch_threads<Backend>(1, [&](Group& group) {
    Floats values(4);
    accel::Checkpoints checkpoints(group, {.directory = folder.path()});
    checkpoints.add("values", values);
    check_throws<accel::UsageError>([&] { checkpoints.save(); }, {"before resume()"});
    CHECK(checkpoints.resume() == 2);
    check_throws<accel::UsageError>([&] { (void)checkpoints.after(0); }, {"step 0", "3 steps", "resume()"});
    check_throws<accel::UsageError>([&] { (void)checkpoints.after(3); }, {"step 3", "from 0"});
    check_throws<accel::UsageError>([&] { checkpoints.add("late", values); }, {"'user/late'", "after resume()"});
    const accel::DistributedSampler sampler(0, 1, {.size = 9, .global_batch = 1});
    check_throws<accel::UsageError>([&] { (void)checkpoints.after(sampler.step(2)); }, {"not given the sampler"});
    check_throws<accel::UsageError>([&] { accel::Checkpoints(group, {}); }, {"needs a directory"});
  });
}

TEST_CASE("state that a resume would silently lose is refused") {
  const Scratch folder;
  on_two_ranks([&](Group& group) {
    ToyRun run(group, {.ddp = {.sharded = true}, .sizes = {16384}});
    Floats moments(run.ddp.shard().state_size, static_cast<float>(group.rank()));
    accel::Checkpoints whole(run.ddp, run.optimizer, {.directory = folder / "whole"});
    whole.add("moments", moments);
    accel::Checkpoints bare(run.ddp, {.directory = folder / "bare"});
    CHECK(whole.resume() + bare.resume() == 0);
    accel::Sgd second(run.ddp);
    run.step(run.sampler.step(0));
    check_throws<accel::UsageError>([&] { whole.save(); }, {"'user/moments'", "add_sharded"});
    check_throws<accel::UsageError>([&] { (void)bare.after(0); }, {"lack the optimizer's state"});
    check_throws<accel::UsageError>([&] { (void)whole.after(1); }, {"step 1", "1 step", "several phases"});
    check_throws<accel::UsageError>([&] { accel::AdamW late(run.ddp); }, {"after 1 step", "new DataParallel"});
    check_throws<accel::UsageError>([&] { run.ddp.step(second); }, {"second optimizer", "add(name, ddp, optimizer)"});
  });
}

TEST_CASE("the best model is kept apart, and cannot roll a resumed run back") {
  const Scratch folder;
  const Scratch best;
  for (const bool again : {false, true}) {
    on_two_ranks([&](Group& group) {
      ToyRun run(group, {.sizes = {3}});
      accel::Checkpoints checkpoints(run.ddp, run.optimizer, {.directory = folder.path(), .every = 3});
      for (const auto& step : run.sampler.steps(checkpoints.resume(run.sampler), 3)) {
        run.step(step);
        if (!checkpoints.after(step).saved) checkpoints.save_to(best.path());
      }
      if (!again) return;
      accel::Checkpoints other(run.ddp, run.optimizer, {.directory = best.path()});
      check_throws<accel::UsageError>([&] { (void)other.resume(run.sampler); }, {"resumed already", "save_to"});
    });
  }
  CHECK(best.listing() == newer);
}

TEST_CASE("a signal in the last step still saves it") {
  const Scratch folder;
  accel::launch_threads<Backend>(1, [&](Group& group) {
    ToyRun run(group, {.sizes = {3}});
    accel::Checkpoints checkpoints(run.ddp, run.optimizer, {.directory = folder.path()});
    for (const auto& step : run.sampler.steps(checkpoints.resume(run.sampler), 2)) {
      if (step.is_last()) (void)std::raise(SIGUSR1);
      run.step(step);
      CHECK(checkpoints.after(step).stopping == step.is_last());
    }
  });
  CHECK(folder.listing() == newer);
}

TEST_CASE("a version 1 checkpoint resumes to the weights of an unbroken run") {
  const ToyOptions options{.ddp = {.scaler = accel::LossScaler::dynamic({.interval = 2}), .reproducible = true},
                           .sizes = {13, 40}};
  Floats unbroken = train_toy(1, options, 6);
  unbroken.resize(13 + 40);
  on_two_ranks([&](Group& group) {
    ToyRun run(group, options);
    accel::Checkpoints checkpoints(
        run.ddp, run.optimizer,
        {.directory = ACCEL_TESTS_DIR "/support/checkpoints/version-1", .stop_on_signals = false});
    std::string note;
    checkpoints.add_bytes("note", [] { return "kept for good"; }, [&](std::string_view bytes) { note = bytes; });
    const std::size_t first = checkpoints.resume(run.sampler);
    REQUIRE(first == 3);
    CHECK(note == "kept for good");
    for (const auto& step : run.sampler.steps(first, 6)) run.step(step);
    check_close(run.weights(), unbroken);
    CHECK(run.ddp.status().updates == 5);
    CHECK(run.ddp.status().scale == 4 * 65536);
  });
}

// It was saved by 2 ranks after one step of the run, in which the model made two, with a gradient of 1.
TEST_CASE("a version 1 checkpoint with an added model and each rank's state comes back whole") {
  on_two_ranks([&](Group& group) {
    Floats weight(1);
    accel::DataParallel critic(group, {{"w", {1}, weight.data()}});
    accel::Sgd optimizer(critic, {.lr = 1, .momentum = 0.5F});
    accel::Checkpoints checkpoints(
        group, {.directory = ACCEL_TESTS_DIR "/support/checkpoints/version-1-models", .stop_on_signals = false});
    checkpoints.add("critic", critic, optimizer);
    std::int64_t cursor = 0;
    checkpoints.add_per_rank("cursor", cursor);
    std::vector<std::string> files;
    checkpoints.add_per_rank("file", [] { return ""; }, [&](const std::vector<std::string>& all) { files = all; });
    REQUIRE(checkpoints.resume() == 1);
    CHECK(cursor == 10 + group.rank());
    CHECK(files == std::vector<std::string>{"a", "bb"});
    CHECK(weight[0] == -2.5F);
    critic.step(optimizer);  // With no pass, so it is only counted.
    CHECK(critic.status().step == 2);
  });
}

}  // namespace test
