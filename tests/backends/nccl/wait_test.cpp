// Drops each stream wait of each kind of work in turn. ThreadSanitizer must report every one, whatever the timing: a
// wait that can go unnoticed is either needless or untested.
#include <doctest/doctest.h>
#include <support/scratch.hpp>

#include <fcntl.h>
#include <sys/wait.h>
#include <cstdlib>
#include <functional>

#include "backend_under_test.hpp"
#include "cuda_double.hpp"
#include "trainer.hpp"

// One report is enough, and each takes a while to write. NVTX starts up through volatile variables.
extern "C" const char* __tsan_default_options() { return "halt_on_error=1"; }
extern "C" const char* __tsan_default_suppressions() { return "race:nvtx3/nvtxDetail"; }

namespace test::waits {

using Floats = accel::Buffer<float, accel::Cuda>;
using Start = std::function<void()>;

/// Sets up, calls `start`, and does the work whose waits are dropped.
using Work = std::function<void(Group&, const Start& start)>;

constexpr int unnoticed = 10;
constexpr int no_such_wait = 11;
constexpr int race_reported = 66;

[[noreturn]] void drop_wait(int nth, const Work& work) {
  cuda_double::configure({.lag_ms = 0});
  ::dup2(::open("/dev/null", O_WRONLY), STDERR_FILENO);
  accel::launch_threads<Backend>(2, [&](Group& group) {
    work(group, [&] {
      group.barrier();
      cuda_double::reset_counters();  // From here on, the watchdog's polls order nothing.
      if (group.is_main()) cuda_double::inject(accel::detail::cat("drop-wait:", nth, "@0"));
    });
  });
  std::exit(cuda_double::faults_struck() == 0 ? no_such_wait : unnoticed);
}

void check_all_needed(int waits, const Work& work) {
  for (int nth = 1; nth <= waits + 1; ++nth) {
    CAPTURE(nth);
    const pid_t child = accel::detail::check_errno(::fork(), "starting a job");
    if (child == 0) drop_wait(nth, work);
    int status = 0;
    ::waitpid(child, &status, 0);
    CHECK(WEXITSTATUS(status) == (nth <= waits ? race_reported : no_such_wait));
  }
}

/// Two buckets of two tensors.
accel::DataParallelOptions two_buckets() { return {.buckets = {.bytes = 512, .first_bytes = 512}}; }

TEST_CASE("a collective needs both waits on a stream, and its one wait when it blocks") {
  check_all_needed(3, [](Group& group, const Start& start) {
    Floats values(group.device(), 8);
    start();
    group.stream().zero(values.data(), 32);
    group.all_reduce(values, accel::ReduceOp::sum, group.stream());
    group.stream().zero(values.data(), 32);
    group.all_reduce(values);
  });
}

TEST_CASE("a step needs each wait: one for each bucket, one for the record and one for the update") {
  check_all_needed(2 * 4, [](Group& group, const Start& start) {
    Trainer trainer(group, 4, 64, two_buckets());
    accel::AdamW optimizer(trainer.ddp);
    start();
    for (int step = 0; step < 2; ++step) trainer.step(optimizer);
  });
}

TEST_CASE("a gradient written on another stream needs its wait") {
  check_all_needed(1 + 2, [](Group& group, const Start& start) {
    Trainer trainer(group, 2, 64, two_buckets());
    accel::Sgd optimizer(trainer.ddp);
    accel::Cuda::Stream other = group.device().make_stream();
    start();
    const auto pass = trainer.ddp.backward_pass({.last = true});
    trainer.write_gradient(pass, 1, other);
    pass.ready(1, other);
    trainer.write_gradient(pass, 0, group.stream());
    pass.ready(0);
    trainer.ddp.step(optimizer);
  });
}

TEST_CASE("a sharded step needs each wait, also those around the weights' way back") {
  check_all_needed(4 + 2 + 1, [](Group& group, const Start& start) {
    auto options = two_buckets();
    options.sharded = true;
    Trainer trainer(group, 4, 64, options);
    accel::AdamW optimizer(trainer.ddp);
    start();
    trainer.step(optimizer);
    (void)trainer.has_made(1);
  });
}

TEST_CASE("a reproducible step needs each wait, also those between its passes") {
  check_all_needed(2 + 2, [](Group& group, const Start& start) {
    Trainer trainer(group, 1, 64, {.reproducible = true});
    accel::Sgd optimizer(trainer.ddp);
    start();
    trainer.write_gradient(trainer.ddp.backward_pass({.last = false}), 0, group.stream());
    trainer.step(optimizer);
  });
}

TEST_CASE("a traced step needs one more wait") {
  const Scratch folder;
  ::setenv("ACCEL_TRACE", (folder / "trace.json").c_str(), 1);
  check_all_needed(2 + 1, [](Group& group, const Start& start) {
    Trainer trainer(group, 1, 64);
    accel::Sgd optimizer(trainer.ddp);
    start();
    trainer.step(optimizer);
  });
  ::unsetenv("ACCEL_TRACE");
}

TEST_CASE("broadcasting the weights and comparing the replicas need each wait") {
  check_all_needed(2 + 2, [](Group& group, const Start& start) {
    Trainer trainer(group, 1, 64);
    const auto write_weights = [&] { group.stream().zero(trainer.ddp.parameters()[0].data.address, 4); };
    start();
    write_weights();
    trainer.ddp.sync_weights();
    write_weights();
    trainer.ddp.check_replicas();
  });
}

}  // namespace test::waits
