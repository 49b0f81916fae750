#include "saved_runs.hpp"

#include <stdexcept>

namespace test::several_optimizers {

const Indices sizes{8197, 40, 300, 9000};

std::vector<Floats> gradients_of(std::size_t step) {
  std::vector<Floats> gradients;
  for (const std::size_t size : sizes) gradients.push_back(pattern(size, {step, 0, gradients.size()}));
  return gradients;
}

std::size_t state_bytes(accel::Optimizer<Backend>& optimizer) {
  std::size_t bytes = 0;
  for (const auto& tensor : optimizer.state()) {
    for (const auto& piece : tensor.pieces) bytes += piece.bytes;
  }
  return bytes;
}

TEST_CASE("each of several optimizers updates its own parameters, and holds state for those alone") {
  const auto leg = [](int ranks, const std::string& before, std::size_t from, std::size_t to) {
    return run_between(ranks, before, from, to, [&](Group& group, const Scratch& folder) {
      Model model = Model::zeros(group, sizes);
      Ddp ddp(group, model.parameters,
              {.scaler = accel::LossScaler::dynamic(), .buckets = {.bytes = 40'000}, .sharded = true});
      accel::Sgd outer(ddp, {.lr = 1, .momentum = 0.5, .parameters = {3, 0}});
      accel::Sgd inner(ddp, {.lr = 2, .momentum = 0.25, .parameters = {2}});
      CHECK(group.all_reduce(static_cast<int>(state_bytes(inner))) == 300 * sizeof(float));
      const auto own = [&] {
        for (const auto& [p, offset, count, state] : ddp.shard().slices) {
          if (p == 1) write(group, model.data(p) + offset, read(group, ddp.grad(p) + offset, count));
        }
      };
      accel::Checkpoints checkpoints(ddp, ranks == 2 ? inner : outer, {.directory = folder.path(), .every = 1});
      checkpoints.add(ranks == 2 ? outer : inner);
      for (std::size_t step = checkpoints.resume(); step < to; ++step) {
        if (step == 0) inner.set_lr_scale(2);
        if (group.is_main()) model.backward(ddp.backward_pass(), gradients_of(step));
        ddp.step(outer, own, inner);
        (void)checkpoints.after(step);
      }
      if (to < 2) return;
      const auto sum = [](std::size_t p, float first, float second) {
        return plus(times(gradients_of(0)[p], first), times(gradients_of(1)[p], second));
      };
      CHECK(model.weights(0) == sum(0, -1.5, -1));
      CHECK(model.weights(1) == sum(1, 0, 1));
      CHECK(model.weights(2) == sum(2, -5, -4));
      CHECK(model.weights(3) == sum(3, -1.5, -1));
    });
  };
  const std::string first = leg(3, "", 0, 1);
  CHECK(first.find("optimizer/velocity/p1") == std::string::npos);
  check_mentions(first, {"optimizer/velocity/p2", "optimizer/lr_scale/p2"});
  CHECK(captured_log([&] { leg(2, first, 1, 2); }).find("warning") == std::string::npos);
}

TEST_CASE("a function that throws leaves the other optimizers' update unmade") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1, 1});
    Ddp ddp(group, model.parameters);
    accel::Sgd sgd(ddp, {.lr = 1, .parameters = {0}});
    model.backward(ddp.backward_pass(), {{6}, {6}}, 2);
    CHECK_THROWS_AS(ddp.step(sgd, [] { throw std::range_error("own"); }), std::range_error);
    CHECK(model.weights(0) == Floats{0});
    ddp.apply(sgd, [&] { CHECK(read(group, ddp.grad(1), 1) == Floats{3}); });
    CHECK(model.weights(0) == Floats{-3});
  });
}

TEST_CASE("optimizers that overlap, leave a parameter out or are not all saved are refused") {
  in_a_folder(2, {}, [](Group& group, const Scratch& folder) {
    const auto check_refused = check_throws<accel::UsageError>;
    Model model = Model::zeros(group, {1, 1, 1, 1});
    model.parameters[2].data = model.data(0);
    model.parameters[3].frozen = true;
    Ddp ddp(group, model.parameters);
    check_refused([&] { accel::Sgd beyond(ddp, {.parameters = {4}}); }, {"parameter 4", "0 to 3"});
    accel::AdamW vectors(ddp, {.parameters = {0, 3}});
    accel::Sgd matrices(ddp, {.momentum = 0.9, .parameters = {1}});
    accel::Sgd tied(ddp, {.parameters = {1, 2}});
    accel::Checkpoints checkpoints(ddp, vectors, {.directory = folder.path()});
    check_refused([&] { checkpoints.add(vectors); }, {"Add it once"});
    check_refused([&] { checkpoints.add(tied); }, {"two optimizers would update 'p0'"});
    check_refused([&] { accel::Checkpoints(group, {.directory = folder.path()}).add(vectors); },
                  {"do not hold its model"});
    check_refused([&] { (void)checkpoints.resume(); }, {"lack the optimizer's state of 'p1'", "add(optimizer)"});
    checkpoints.add(matrices);
    CHECK(checkpoints.resume() == 0);
    check_refused([&] { checkpoints.add(tied); }, {"after resume()"});

    model.backward(ddp.backward_pass(), {{1}, {1}, {1}});
    check_refused([&] { ddp.step(vectors); }, {"no optimizer of this step updates 'p1'"});
    check_refused([&] { ddp.step(vectors, tied); }, {"two optimizers would update 'p0'"});
    check_refused([&] { ddp.step(vectors, [] {}); }, {"no optimizer of this step updates 'p1'"});
    check_refused([&] { ddp.step(vectors, vectors, matrices, [] {}); }, {"two optimizers would update 'p0'"});
    accel::AdamW of_none(ddp, {.parameters = Indices()});
    ddp.step(vectors, matrices, of_none);
    check_refused([&] { ddp.step(tied); }, {"second optimizer", "freeze()"});
    ddp.freeze({1});
    model.backward(ddp.backward_pass(), {{1}, {}, {1}});
    ddp.step(vectors);
  });
  const auto differ = [](Group& group) {
    Model model = Model::zeros(group, {1, 1});
    Ddp ddp(group, model.parameters);
    accel::Sgd optimizer(ddp, {.parameters = {rank_of(group) / 2}});
  };
  run_ranks(3, [&](Group& group) {
    check_throws<accel::MismatchError>([&] { differ(group); }, {"it updates 'p1'", "it leaves 'p1'"});
  });
}

}  // namespace test::several_optimizers
