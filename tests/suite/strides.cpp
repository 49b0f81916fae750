// Tensors whose memory is not row-major. Files always are.
#include "saved_runs.hpp"

#include <support/errors.hpp>
#include <support/scratch.hpp>

#include <string>
#include <vector>

namespace test::strides {

using Shape = std::vector<std::size_t>;

/// More than one chunk of `save_weights`, and several segments.
const Shape shape{3, 301, 5, 61};
const Shape channels_last{301 * 5 * 61, 1, 61 * 301, 301};
const Shape column_major{1, 3, 3 * 301, 3 * 301 * 5};
constexpr std::size_t size = 3 * 301 * 5 * 61;

/// The memory of a tensor whose element i, in row-major order, is `factor` times i.
std::vector<float> laid_out(const Shape& strides, float factor) {
  std::vector<float> memory(size);
  for (std::size_t i = 0; i < size; ++i) {
    std::size_t place = strides.empty() ? i : 0;
    for (std::size_t d = strides.size(), rest = i; d-- > 0; rest /= shape[d]) place += rest % shape[d] * strides[d];
    memory[place] = factor * static_cast<float>(i);
  }
  return memory;
}

struct Model {
  Shape strides;
  accel::Buffer<float, Backend::Device> weights, statistics;
  accel::DataParallel<Backend> ddp;
  accel::Sgd<Backend> optimizer{ddp, {.lr = 1, .momentum = 0.5}};

  Model(Group& group, const Shape& layout, bool sharded)
      : strides(layout),
        weights(group.device(), size),
        statistics(group.device(), size),
        ddp(group, {{.name = "w", .shape = shape, .data = weights.data(), .strides = layout}},
            {.buffers = {{"s", shape, statistics.data(), layout}}, .sharded = sharded}) {}

  void step() {
    if (ddp.group().is_main()) {
      const auto pass = ddp.backward_pass();
      ddp.group().copy(laid_out(strides, -1), accel::DeviceSpan(pass.grad(0), size));
      pass.ready(0);
    }
    ddp.step(optimizer);
  }

  void check(float factor) {
    CHECK(ddp.group().to_host(weights) == laid_out(strides, factor));
    CHECK(ddp.group().to_host(statistics) == laid_out(strides, 3));
  }
};

TEST_CASE("weights, buffers and an optimizer's state move between layouts through files") {
  for (const bool sharded : {false, true}) {
    in_a_folder(2, {}, [&](Group& group, const Scratch& folder) {
      {
        Model model(group, channels_last, sharded);
        group.copy(laid_out(channels_last, 3), model.statistics);
        accel::Checkpoints checkpoints(model.ddp, model.optimizer,
                                       {.directory = folder / "run", .background = sharded, .by_rank = true});
        CHECK(checkpoints.resume() == 0);
        model.step();
        checkpoints.save();
        checkpoints.wait();
        accel::save_weights(model.ddp, folder / "w.safetensors");
      }
      Model model(group, sharded ? Shape() : column_major, !sharded);
      CHECK(accel::Checkpoints(model.ddp, model.optimizer, {.directory = folder / "run"}).resume() == 1);
      model.step();
      model.check(2.5);
      (void)accel::load_weights(model.ddp, folder / "w.safetensors");
      model.check(1);
    });
  }
}

TEST_CASE("strides that leave gaps, overlap or are too few are refused") {
  run_ranks(1, [](Group& group) {
    for (const Shape& layout : {Shape{1, 4, 3 * 301, 3 * 301 * 5}, Shape{1, 1, 1, 1}, Shape{1, 3}})
      check_throws<accel::UsageError>([&] { const Model model(group, layout, false); },
                                      {"[3, 301, 5, 61] with strides 1", "not dense"});
  });
}

}  // namespace test::strides
