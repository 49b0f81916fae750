// Checkpoints among damaged files, full disks and other jobs. None of it depends on the backend.
#include <suite/toy_run.hpp>
#include <support/scratch.hpp>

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

constexpr const char* older = "step-000000001.safetensors";
constexpr const char* newer = "step-000000002.safetensors";

void on_two_ranks(FunctionRef<void(Group&)> body) { accel::launch_threads<Backend>(2, body); }

void fill(const Scratch& folder, std::size_t size = 4) {
  on_two_ranks([&](Group& group) { count_to(group, folder.path(), 2, size); });
}

/// Every rank must be refused, and the folder must stay as it is.
template <class Expected = accel::UsageError>
void check_refused(const Scratch& folder, FunctionRef<void(Group&)> body,
                   std::initializer_list<std::string_view> parts) {
  const auto state = [&] { return folder.listing() + folder.read(older) + folder.read(newer); };
  const std::string before = state();
  on_two_ranks([&](Group& group) { check_throws<Expected>([&] { body(group); }, parts); });
  CHECK((state() == before));
}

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

TEST_CASE("a resume with other sampler settings is refused, and one with another schedule is told") {
  const Scratch folder;
  const auto train = [&](std::size_t global_batch, double rate) {
    return [&, global_batch, rate](Group& group) {
      ToyRun run(group, {.sizes = {3}, .global_batch = global_batch});
      accel::AdamW optimizer(run.ddp, {.lr = rate});
      accel::Checkpoints checkpoints(run.ddp, optimizer, {.directory = folder.path(), .every = 1});
      for (const auto& step : run.sampler.steps(checkpoints.resume(run.sampler), 2)) {
        run.passes(step);
        run.ddp.step(optimizer);
        CHECK(checkpoints.after(step).saved);
      }
    };
  };
  on_two_ranks(train(4, 0.5));
  check_refused(folder, train(6, 0.5), {"then: global_batch = 4", "now:  global_batch = 6"});
  check_mentions(captured_log([&] { on_two_ranks(train(4, 0.25)); }),
                 {"had learning rate 0.5", "has learning rate 0.25"});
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
    check_throws<accel::UsageError>([&] { (void)whole.after(1); }, {"step 1", "1 step"});
    check_throws<accel::UsageError>([&] { accel::AdamW late(run.ddp); }, {"after 1 step", "new DataParallel"});
    check_throws<accel::UsageError>([&] { run.ddp.step(second); }, {"second optimizer"});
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

}  // namespace test
