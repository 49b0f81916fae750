// The program that the process tests start, and do things to: subject WORK STEPS CUE...
// Every rank prints its process id first, and "rank R is done" last. script.hpp explains the cues.
#include "script.hpp"

#include <accel/ddp.hpp>
#include <accel/detail/base/environment.hpp>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

namespace {

using accel::detail::Environment;
using test::Script;

/// Blocking collectives.
template <class Group>
int reduce(Group& group, const Script& script, std::size_t steps) {
  group.main_first([&] { script.play("first"); });
  for (std::size_t step = 0; step < steps; ++step) {
    script.play(step);
    if (const auto status = script.has(step, "return")) return *status;
    std::vector<float> values(static_cast<std::size_t>(script.has(step, "count").value_or(1000)), 1);
    if (script.has(step, "misuse")) group.broadcast(values, 9);
    group.all_reduce(values);  // The tests look for this line: reduce.
    if (values.front() != static_cast<float>(group.size()) || values.back() != values.front()) std::abort();
  }
  return 0;
}

/// Ranks 0 and 1 reduce in their group, while 2 and 3 swap values in theirs. Neither pair needs the other.
template <class Group>
int halves(Group& world, const Script& script, std::size_t steps) {
  Group half = world.split(world.rank() / 2);
  const int other = 1 - half.rank();
  for (std::size_t step = 0; step < steps; ++step) {
    script.play(step);
    const std::vector<int> mine(1000, half.rank());
    std::vector<int> theirs(mine.size());
    if (world.rank() < 2) {
      theirs.back() = half.all_reduce(half.rank()) - half.rank();
    } else {
      half.send_receive({accel::Transfer::send(mine, other), accel::Transfer::receive(theirs, other)});
    }
    if (theirs.back() != other) std::abort();
  }
  return 0;
}

/// Stream-ordered collectives, in a training loop. Every update lowers every weight by 1. The Checkpoints is gone by
/// the moment `done`.
template <class Group>
int train(Group& group, const Script& script, std::size_t steps, const Environment& env) {
  const auto size = static_cast<std::size_t>(env.integer("SUBJECT_WEIGHTS", 1, 1 << 24).value_or(8));
  accel::Buffer<float, typename Group::Device> weights(group.device(), size);
  accel::Buffer<float, typename Group::Device> ones(group.device(), size);
  group.copy(std::vector<float>(size, 1), ones);
  accel::DataParallel ddp(group, {{"weights", {size}, weights.data()}});  // The tests look for this line: train.
  accel::Sgd optimizer(ddp, {.lr = 1.0});

  using Checkpoints = accel::Checkpoints<std::remove_reference_t<decltype(group.backend())>>;
  if (const auto folder = env.text("SUBJECT_EARLIER_PHASE")) {
    (void)Checkpoints(group, {*folder}).resume();
    group.barrier();
  }
  script.play("before");

  std::optional<Checkpoints> checkpoints;
  if (const auto folder = env.text("SUBJECT_CHECKPOINTS")) {
    const auto every = static_cast<std::size_t>(env.integer("SUBJECT_EVERY", 0, 99).value_or(0));
    checkpoints.emplace(ddp, optimizer, accel::CheckpointOptions{*folder, every});
    if (!env.has("SUBJECT_SURVIVES")) {
      checkpoints->add_bytes("cues", [&] { return script.play("save"), ""; }, [](std::string_view) {});
    }
  }

  const bool prints = env.has("SUBJECT_PRINTS");
  bool stopping = false;
  for (std::size_t step = checkpoints ? checkpoints->resume() : 0; step < steps && !stopping; ++step) {
    script.play("loading");
    if (script.has("loading", "count")) (void)group.all_reduce(1);
    const auto pass = ddp.backward_pass({.last = true});
    group.stream().copy(pass.grad(0), ones.data(), size * sizeof(float));
    pass.ready(0);
    script.play(step);
    if (prints) std::printf("step %zu\n", step);
    if (const auto status = script.has(step, "return")) return *status;
    if (script.has(step, "skip")) ddp.request_skip();
    if (script.has(step, "stop")) ddp.request_stop();
    ddp.step(optimizer);
    stopping = checkpoints ? checkpoints->after(step).stopping : ddp.stopping();
  }
  for (int batch = 0; checkpoints && !stopping && batch < 3; ++batch) {
    script.play(accel::detail::cat("eval", batch));
    stopping = checkpoints->interrupted();
  }
  const std::vector<float> result = group.to_host(weights);
  if (std::count(result.begin(), result.end(), result[0]) != std::ssize(result)) std::abort();
  std::printf("rank %d made %.0f updates\n", group.rank(), 0 - static_cast<double>(result[0]));
  return 0;
}

/// Lines that reach the descriptor in pieces, on both streams.
int chatter(int rank, const Script& script, std::size_t lines) {
  for (std::size_t line = 0; line < lines; ++line) {
    script.play(line);
    std::cout << "out " << rank << std::flush << ' ' << line << ' ' << std::string(line % 100 == 0 ? 9000 : 9, 'x');
    std::cout << '\n';
    std::cerr << "err " << rank << ' ' << line << '\n';
  }
  return 0;
}

int echo(int rank) {
  std::string line;
  std::getline(std::cin, line);
  std::printf("rank %d read '%s', terminal %d\n", rank, line.c_str(), accel::output_is_terminal() ? 1 : 0);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string work = argv[1];
  const std::size_t steps = std::stoul(argv[2]);
  const auto env = Environment::current();
  const int rank = env.integer(env.has("RANK") ? "RANK" : "ACCEL_RANK", 0, 99).value_or(-1);
  const Script outside(rank, argv + 3, rank < 0 ? argv + 3 : argv + argc);
  const bool workers = env.has("SUBJECT_WORKERS");
  const auto body = [&](auto& group) {
    const Script script(group.rank(), argv + 3, argv + argc);
    std::printf("rank %d is process %d\n", group.rank(), ::getpid());
    const int status = work == "reduce"    ? reduce(group, script, steps)
                       : work == "halves"  ? halves(group, script, steps)
                       : work == "train"   ? train(group, script, steps, env)
                       : work == "chatter" ? chatter(group.rank(), script, steps)
                                           : echo(group.rank());
    script.play("done");
    std::printf("rank %d is done\n", group.rank());
    return status;
  };
  const accel::GroupOptions options{.cpu = {.compute_worker = workers, .communication_worker = workers}};
  if (env.has("SUBJECT_JOIN")) {
    try {
      if (env.text("SUBJECT_JOIN") == "static") {  // `exit` destroys it, in a forked child too.
        static auto group = accel::join(options);
        return body(group);
      }
      auto group = accel::join(options);
      return body(group);
    } catch (const std::exception& error) {
      std::printf("rank %d caught %s\n", rank, error.what());
      return 1;
    }
  }
  outside.play("start");
  const int status = accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv, body, options);
  outside.play("end");
  if (env.has("SUBJECT_PRINTS")) std::printf("status %d\n", status);
  return status;
}
