// Which checkpoints a folder keeps: beside other runs, forked workers and SageMaker's uploads.
#include "checkpoint_runs.hpp"

#include <accel/detail/base/fd.hpp>
#include <accel/detail/checkpoint/folder.hpp>

#include <sys/inotify.h>
#include <sys/wait.h>
#include <csignal>

namespace test {

namespace {

/// Makes so many steps of count_to's vector from the start, and calls `after` with the count of them.
void count_afresh(const accel::CheckpointOptions& options, std::size_t steps,
                  FunctionRef<void(accel::Checkpoints<Backend>&, std::size_t)> after) {
  accel::launch_threads<Backend>(1, [&](Group& group) {
    Floats values(4);
    accel::Checkpoints checkpoints(group, options);
    checkpoints.add("values", values);
    REQUIRE(checkpoints.resume() == 0);
    for (std::size_t step = 0; step < steps; ++step) {
      for (float& value : values) ++value;
      (void)checkpoints.after(step);
      after(checkpoints, step + 1);
    }
  });
}

/// The counts of steps that have a checkpoint, as digits.
std::string saved_in(const std::string& directory) {
  std::string digits;
  for (const auto steps : accel::detail::CheckpointFolder(directory).list()) digits += std::to_string(steps);
  return digits;
}

}  // namespace

TEST_CASE("what was just saved is what loads, and another run's later step is kept under another name") {
  const Scratch folder;
  const Scratch best;
  const auto keep_best = [&](auto& checkpoints, std::size_t /*steps*/) { checkpoints.save_to(best.path()); };
  count_afresh({.directory = folder / "one"}, 9, keep_best);
  const std::string later = best.read(name_at(9));
  const std::string log = captured_log([&] { count_afresh({.directory = folder / "two"}, 3, keep_best); });
  check_mentions(log, {name_at(9) + ".superseded"});
  CHECK(best.listing() == name_at(3) + ' ' + name_at(9) + ".superseded");
  CHECK((best.read(name_at(9) + ".superseded") == later));
  check_resumes_at(best.path(), 3);

  count_afresh({.directory = folder.path()}, 1, [&](auto& checkpoints, std::size_t /*steps*/) {
    folder.write(name_at(9), later);
    checkpoints.save();
  });
  check_resumes_at(folder.path(), 1);
}

TEST_CASE("saves go to the folder that was named, and keep holds, when the program changes directory") {
  const Scratch first;
  const Scratch second;
  const accel::detail::Fd home(::open(".", O_PATH | O_CLOEXEC));
  REQUIRE(::chdir(first.path().c_str()) == 0);
  count_afresh({.directory = "run/saves", .every = 1}, 6,
               [&](auto& /*checkpoints*/, std::size_t /*steps*/) { CHECK(::chdir(second.path().c_str()) == 0); });
  REQUIRE(::fchdir(home.get()) == 0);
  CHECK(saved_in(first / "run/saves") == "456");
  CHECK(second.listing().empty());
}

TEST_CASE("saves go to the folder that was named after it has been moved or removed") {
  const Scratch folder;
  const std::string path = folder / "saves";
  const std::string log = captured_log([&] {
    count_afresh({.directory = path, .every = 1}, 5, [&](auto& /*checkpoints*/, std::size_t steps) {
      if (steps == 2) CHECK(std::rename(path.c_str(), (folder / "moved").c_str()) == 0);
      if (steps == 3) CHECK((std::remove((path + '/' + name_at(3)).c_str()) == 0 && ::rmdir(path.c_str()) == 0));
    });
  });
  check_mentions(log, {"moved or removed"});
  CHECK(saved_in(folder / "moved") == "12");
  CHECK(saved_in(path) == "45");
}

TEST_CASE("a forked worker does not keep the next run out of the folder") {
  const Scratch folder;
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  const accel::detail::Fd reading(ends[0]);
  const accel::detail::Fd writing(ends[1]);
  const auto claim_and_fork = [&](accel::detail::CheckpointFolder& saves) {
    saves.claim();
    if (::fork() != 0) return;
    ::close(writing.get());
    char nothing = 0;
    ::_exit(static_cast<int>(::read(reading.get(), &nothing, 1)));  // It lives until the test is over.
  };
  bool is_killed = false;
  SUBCASE("the job was killed") { is_killed = true; }
  SUBCASE("the job lives, and has done with the folder") {}
  const pid_t job = ::fork();
  if (job == 0) {
    std::optional<accel::detail::CheckpointFolder> saves(folder.path());
    claim_and_fork(*saves);
    if (!is_killed) saves.reset();
    (void)std::raise(is_killed ? SIGKILL : SIGSTOP);
  }
  siginfo_t ending{};
  CHECK(::waitid(P_PID, static_cast<id_t>(job), &ending, WEXITED | WSTOPPED | WNOWAIT) == 0);
  CHECK_NOTHROW(check_resumes_at(folder.path(), 0));
  ::kill(job, SIGKILL);
  ::waitpid(job, nullptr, 0);
  CHECK_NOTHROW(check_resumes_at(folder.path(), 0));
}

TEST_CASE("the lock keeps other processes out, though the folder is listed and a child drops its copy") {
  using accel::detail::FolderLock;
  const Scratch folder;
  const auto open = [&] { return accel::detail::Fd(::open(folder.path().c_str(), O_RDONLY | O_CLOEXEC)); };
  std::optional<FolderLock> lock(open());
  REQUIRE(lock->try_lock());
  CHECK(folder.listing().empty());
  const pid_t child = ::fork();
  if (child == 0) {
    lock.reset();
    ::_exit(FolderLock(open()).try_lock() ? 1 : 0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("a checkpoint stays while SageMaker uploads it, and until a newer one is uploaded") {
  const Scratch folder;
  const auto mark = [&](std::size_t steps, const char* how) { folder.write(name_at(steps) + ".sagemaker-" + how, ""); };
  mark(3, "uploaded");  // By an earlier run.
  const std::array<timespec, 2> long_ago{};
  REQUIRE(::utimensat(AT_FDCWD, (folder / name_at(3) + ".sagemaker-uploaded").c_str(), long_ago.data(), 0) == 0);
  std::vector<std::string> held;
  const std::string log = captured_log([&] {
    count_afresh({.directory = folder.path(), .every = 1, .keep = 1}, 7, [&](auto& /*checkpoints*/, std::size_t steps) {
      held.push_back(saved_in(folder.path()));
      if (steps <= 2) mark(steps, "uploading");
      if (steps == 2) mark(1, "uploaded");
      if (steps == 5) mark(4, "uploaded");
      if (steps == 6) mark(2, "uploaded");
    });
  });
  CHECK(held == std::vector<std::string>{"1", "12", "123", "1234", "12345", "2456", "4567"});
  check_mentions(log, {"4 old checkpoints stay"});
}

TEST_CASE("in SageMaker's folder the checkpoint before the newest stays until there are markers") {
  const Scratch base;
  REQUIRE((::mkdir((base / "input").c_str(), 0700) == 0 && ::mkdir((base / "input/config").c_str(), 0700) == 0));
  base.write("input/config/resourceconfig.json", R"({"current_host": "algo-1", "hosts": ["algo-1"]})");
  ::setenv("SAGEMAKER_BASE_DIR", base.path().c_str(), 1);
  count_afresh({.directory = base / "checkpoints", .every = 1, .keep = 1}, 3,
               [&](auto& checkpoints, std::size_t /*steps*/) { checkpoints.save_to(base / "model"); });
  ::unsetenv("SAGEMAKER_BASE_DIR");
  CHECK(saved_in(base / "checkpoints") == "23");
  CHECK(saved_in(base / "model") == "3");
}

TEST_CASE("a checkpoint appears by a rename from a name that SageMaker ignores") {
  const Scratch folder;
  const accel::detail::Fd watch(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  REQUIRE(::inotify_add_watch(watch.get(), folder.path().c_str(), IN_CREATE | IN_MOVED_TO) >= 0);
  fill(folder);
  std::string events(4096, '\0');
  events.resize(static_cast<std::size_t>(std::max<ssize_t>(0, ::read(watch.get(), events.data(), events.size()))));
  std::string renamed_to;
  inotify_event event{};
  for (std::size_t at = 0; at < events.size(); at += sizeof event + event.len) {
    std::memcpy(&event, &events[at], sizeof event);
    const std::string name = &events[at + sizeof event];
    if (event.mask == IN_CREATE) CHECK(name.ends_with(".sagemaker-ignore"));
    if (event.mask == IN_MOVED_TO) renamed_to += name;
  }
  CHECK(renamed_to == std::string(older) + newer);
}

}  // namespace test
