// A program that captures CUDA graphs. Runs on the double and on GPUs.
#include <doctest/doctest.h>
#include <support/captured_log.hpp>
#include <support/errors.hpp>

#include <accel/detail/base/clock.hpp>

#include <vector>

#include "backend_under_test.hpp"
#include "trainer.hpp"

namespace test::capture {

using accel::ReduceOp;
using Floats = accel::Buffer<float, accel::Cuda>;

void begin_capture(const accel::Cuda::Stream& stream) {
  REQUIRE(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal) == cudaSuccess);
}

/// The refusal must leave the capture whole, and add nothing to it.
void check_refused(const accel::Cuda::Stream& stream, FunctionRef<void()> call, std::string_view what) {
  begin_capture(stream);
  check_throws<accel::UsageError>(call, {what, "CUDA graph", "cudaStreamEndCapture"});
  cudaGraph_t graph = nullptr;
  REQUIRE(cudaStreamEndCapture(stream.get(), &graph) == cudaSuccess);
  std::size_t nodes = 1;
  CHECK(cudaGraphGetNodes(graph, nullptr, &nodes) == cudaSuccess);
  CHECK(nodes == 0);
  CHECK(cudaGraphDestroy(graph) == cudaSuccess);
}

TEST_CASE("a collective or a wait on a capturing stream is refused, and the group goes on") {
  for (const int ranks : {1, 2}) {
    run_ranks(ranks, [](Group& group) {
      Floats values(group.device(), 4);
      auto side = group.device().make_stream();
      const auto& main = group.stream();
      check_refused(main, [&] { group.all_reduce(values, ReduceOp::sum, group.stream()); }, "at capture_test.cpp:");
      check_refused(side, [&] { group.broadcast(values, 0, side); }, "broadcast");
      check_refused(main, [&] { group.all_reduce(values); }, "all_reduce");
      check_refused(main, [&] { (void)group.all_reduce(1); }, "all_reduce");
      check_refused(main, [&] { group.barrier(); }, "barrier");
      check_refused(main, [&] { (void)group.to_host(values); }, "a wait");
      accel::Uploader uploader(group);
      check_refused(main, [&] { uploader.copy(std::vector<float>(4), values); }, "an Uploader's copy");
      check_refused(side, [&] { group.synchronize(side); }, "a wait");
      CHECK(group.all_reduce(1) == group.size());
    });
  }
}

TEST_CASE("a step cannot be captured, and is whole after the refusal") {
  run_ranks(1, [](Group& group) {
    Trainer trainer(group, 1, 64);
    accel::Sgd optimizer(trainer.ddp, {.lr = 1.0});
    const auto pass = trainer.ddp.backward_pass({.last = true});
    trainer.write_gradient(pass, 0, group.stream());
    auto side = group.device().make_stream();
    check_refused(side, [&] { pass.ready(0, side); }, "a gradient bucket");
    check_refused(group.stream(), [&] { pass.ready(0); }, "a gradient bucket");
    check_refused(group.stream(), [&] { trainer.ddp.step(optimizer); }, "the end of a step");
    trainer.ddp.step(optimizer);
    CHECK(trainer.has_made(1));

    accel::GradientBuckets buckets(group, {{"p", {4}}});
    check_refused(group.stream(), [&] { buckets.finish(); }, "the end of a step");
  });
}

TEST_CASE("a refusal that nobody catches is the job's only message, though the capture is still open") {
  const auto body = [](Group& group) {
    Trainer trainer(group, 1, 64);
    accel::Sgd optimizer(trainer.ddp);
    begin_capture(group.stream());
    trainer.step(optimizer);
  };
  const std::string log = captured_log(
      [&] { check_throws<accel::UsageError>([&] { run_ranks(1, body); }, {"a gradient bucket", "CUDA graph"}); });
  CHECK(log == "");
}

TEST_CASE("a backward pass may be captured, if its gradients are marked after each replay") {
  for (const int ranks : {1, 2}) {
    run_ranks(ranks, [](Group& group) {
      Trainer trainer(group, 1, 64);
      accel::Sgd optimizer(trainer.ddp, {.lr = 1.0});
      cudaGraphExec_t backward = nullptr;
      for (int step = 0; step < 3; ++step) {
        const auto pass = trainer.ddp.backward_pass({.last = true});
        if (backward == nullptr) {
          cudaGraph_t graph = nullptr;
          begin_capture(group.stream());
          trainer.write_gradient(pass, 0, group.stream());
          accel::detail::sleep_for(0.12);  // The watchdog polls meanwhile.
          REQUIRE(cudaStreamEndCapture(group.stream().get(), &graph) == cudaSuccess);
          REQUIRE(cudaGraphInstantiateWithFlags(&backward, graph, 0) == cudaSuccess);
          CHECK(cudaGraphDestroy(graph) == cudaSuccess);
        }
        CHECK(cudaGraphLaunch(backward, group.stream().get()) == cudaSuccess);
        pass.ready(0);
        trainer.ddp.step(optimizer);
      }
      CHECK(trainer.has_made(3));
      CHECK(cudaGraphExecDestroy(backward) == cudaSuccess);
    });
  }
}

}  // namespace test::capture
