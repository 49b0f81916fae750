// On one GPU: the bandwidth of each of the step's kernels against a device-to-device copy, and the time of a whole
// gradient step (unscale, overflow check, clip, AdamW), which gpu_step_torch.py measures for PyTorch.
#include "../common/flags.hpp"
#include "../common/measure.hpp"

#include <accel/ddp.hpp>

#include <cstdio>
#include <functional>
#include <vector>

namespace bench {
namespace {

using namespace accel::detail;
using accel::DataType;
using Group = accel::ProcessGroup<accel::Nccl>;

template <class T>
using Array = accel::Buffer<T, accel::Cuda>;

struct Options {
  std::size_t bytes = std::size_t{512} << 20U;  // Far more than any GPU's cache.
  std::vector<std::size_t> widths;
  int repeats = 20;
  bool untimed = false;
};

/// The median of five batches of back-to-back launches, after one that warms up.
double seconds_of(Group& group, const Options& options, const std::function<void()>& launch) {
  std::vector<double> times;
  for (int batch = 0; batch < (options.untimed ? 1 : 6); ++batch) {
    const double start = now();
    for (int i = 0; i < (options.untimed ? 1 : options.repeats); ++i) launch();
    group.synchronize();
    if (batch > 0) times.push_back((now() - start) / options.repeats);
  }
  return options.untimed ? 0 : median(times);
}

/// Each byte is 0x3c: 0.0115 as a float and as a bf16, so that no kernel meets a zero or a subnormal by accident.
void fill(Group& group, void* data, std::size_t bytes) {
  accel::cuda::check(cudaMemsetAsync(data, 0x3c, bytes, group.stream().get()), "filling memory");
}

void measure_kernels(Group& group, const Options& options) {
  constexpr std::size_t tile = Layout::segment_size;
  const std::size_t tiles = std::max<std::size_t>(1, options.bytes / sizeof(float) / tile);
  const std::size_t count = tiles * tile;
  Array<float> floats(group.device(), 4 * count);
  Array<accel::bfloat16> narrow(group.device(), count);
  Array<double> squares(group.device(), tiles);
  float* const gradients = floats.data();
  float* const weights = gradients + count;
  float* const first = weights + count;
  float* const second = first + count;

  std::vector<Segment> table;
  for (std::size_t at = 0; at < count; at += tile) {
    table.push_back({.gradient = gradients + at, .offset = at, .wire = at, .state = at, .slot = 0, .size = tile});
  }
  const auto on_device = upload(group, table);
  const auto targets = upload(group, std::vector<Target>{{weights, narrow.data(), -1}});
  const auto state = upload(group, std::vector<StepState>{{accel::LossScaler::off(), 1, 1, 1, 1, true}});
  const auto rates = upload(group, std::vector<Rates>{{1e-4F, 1e-4F, 1}});
  const Segments segments{on_device.data(), DataType::f32};
  const UpdateInput input{segments, tiles, targets.data(), state.data()};
  auto& stream = group.stream();

  double copy_rate = 0;
  const auto row = [&](const char* name, int bytes_moved, const std::function<void()>& launch) {
    fill(group, floats.data(), floats.size() * sizeof(float));
    const double seconds = seconds_of(group, options, launch);
    if (options.untimed) return (void)std::printf("%-22s not timed\n", name);
    const double rate = bytes_moved * static_cast<double>(count) / seconds * 1e-9;
    if (copy_rate == 0) copy_rate = rate;
    std::printf("%-22s %2d bytes an element %8.1f GB/s %5.1f%% of the copy\n", name, bytes_moved, rate,
                100 * rate / copy_rate);
  };
  const Update<AdamWKind> adamw{input, rates.data(), 0.01F, {first, second, 0.1F, 0.001F, 1e-8F}};
  const Update<SgdKind> sgd{input, rates.data(), 0.01F, {first, 0.9F}};
  const SquareGradients square{segments, &state.data()->unscale};
  row("copy", 8, [&] { stream.copy(weights, gradients, count * sizeof(float)); });
  row("cast to bf16", 6, [&] { stream.for_each_tile(tiles, PackGradients{segments, narrow.data(), 0, tiles}); });
  row("cast back and scale", 6, [&] { stream.for_each_tile(tiles, UnpackGradients{segments, narrow.data(), 0.5F}); });
  row("norm and finiteness", 4, [&] { stream.reduce_tiles(tiles, square, squares.data()); });
  row("AdamW with bf16 copy", 34, [&] { stream.for_each_tile(tiles, adamw); });
  row("SGD with bf16 copy", 26, [&] { stream.for_each_tile(tiles, sgd); });
}

/// 48 linear layers. There is no backward pass: the gradients are there already.
void measure_step(Group& group, const Options& options, std::size_t width) {
  std::vector<Array<float>> weights;
  std::vector<accel::Parameter> parameters;
  for (std::size_t p = 0; p < 96; ++p) {
    const std::size_t size = p % 2 == 0 ? width * width : width;
    parameters.push_back({cat('p', p), {size}, weights.emplace_back(group.device(), size).data()});
  }
  accel::DataParallel ddp(group, parameters, {.scaler = accel::LossScaler::dynamic(), .clip_norm = 1.0});
  accel::AdamW optimizer(ddp, {.lr = 1e-4});
  for (std::size_t p = 0; p < weights.size(); ++p) fill(group, ddp.grad(p), weights[p].size() * sizeof(float));

  const double seconds = seconds_of(group, options, [&] {
    const auto pass = ddp.backward_pass({.last = true});
    (void)pass.loss_scale();
    for (std::size_t p = weights.size(); p-- > 0;) pass.ready(p);
    ddp.step(optimizer);
  });
  if (ddp.status().updates != ddp.status().step || group.to_host(weights.back()).back() >= 0) {
    throw accel::NumericError("the benchmark's steps did not update the weights.");
  }
  options.untimed ? std::printf("step at width %zu: not timed\n", width)
                  : std::printf("step at width %zu: %.4f ms\n", width, seconds * 1e3);
}

int run(int argc, char** argv) {
  Options o;
  const std::vector<Flag> flags{
      {0, "size", "SIZE", "of the kernels' gradients (512M)", [&](std::string_view s) { o.bytes = byte_size(s); }},
      {0, "width", "N", "time the step of 48 layers this wide; may be repeated (724)",
       [&](std::string_view n) { o.widths.push_back(number<std::size_t>(n, 1, 32768)); }},
      {0, "repeats", "N", "launches in a timed batch (20)", number_into(o.repeats, 1, 100'000)},
      {0, "untimed", "", "run everything once, for a sanitizer or the test double", switch_on(o.untimed)}};
  if (!parse_flags(argc, argv, "Times accel's kernels and its gradient step on one GPU.", flags)) return 0;
  if (o.widths.empty()) o.widths.push_back(724);
  accel::launch_threads<accel::Nccl>(1, [&](Group& group) {
    std::printf("%s\n", group.device().properties().name);
    measure_kernels(group, o);
    for (const std::size_t width : o.widths) measure_step(group, o, width);
  });
  return 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::guarded([&] { return bench::run(argc, argv); });
}
