// On one GPU: the bandwidth of each of the step's kernels against a device-to-device copy, and the time of a whole
// gradient step (unscale, overflow check, clip, AdamW), which gpu_step_torch.py measures for PyTorch.
#include "../common/flags.hpp"
#include "../common/internals.hpp"
#include "kernels.hpp"
#include "timer.hpp"

#include <accel/ddp.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <type_traits>
#include <vector>

namespace bench {
namespace {

using namespace bench::kernels;
using accel::DataType;
using Group = accel::ProcessGroup<accel::Nccl>;

template <class T>
using Array = accel::Buffer<T, accel::Cuda>;

constexpr float largest_gradient = 0.01F;
constexpr double bandwidth_target = 85;

struct Options {
  std::size_t bytes = std::size_t{512} << 20U;  // Far more than any GPU's cache.
  std::vector<std::size_t> widths;
  int repeats = 20;
  bool untimed = false;
};

/// What the kernels work on: gradients, weights, two moments and a bf16 copy, as one tensor.
class Operands {
 public:
  Operands(Group& group, std::size_t bytes)
      : tiles(std::max<std::size_t>(1, bytes / sizeof(float) / segment_size)),
        count(tiles * segment_size),
        floats(group.device(), 4 * count),
        narrow(group.device(), count),
        squares(group.device(), tiles),
        group_(group),
        sums_(group.device(), 3) {}

  [[nodiscard]] float* array(std::size_t index) { return floats.data() + index * count; }

  void fill_gradients() { randomize(group_.stream(), array(0), count, -largest_gradient, largest_gradient, 0); }

  void fill() {
    fill_gradients();
    randomize(group_.stream(), array(1), 2 * count, -0.1F, 0.1F, 1);
    randomize(group_.stream(), array(3), count, 1e-6F, 1e-4F, 2);
    randomize(group_.stream(), narrow.data(), count, -1, 1, 3);
    group_.stream().zero(squares.data(), tiles * sizeof(double));
  }

  /// Hashes of the floats and of the copy, and the sum of the squares, after one run of `launch`.
  std::vector<double> result_of(const std::function<void()>& launch) {
    fill();
    launch();
    group_.stream().reduce(floats.size(), HashElements{floats.data()}, sums_.data());
    group_.stream().reduce(count, HashElements{narrow.data()}, sums_.data() + 1);
    group_.stream().reduce(tiles, ReadDoubles{squares.data()}, sums_.data() + 2);
    return group_.to_host(sums_);
  }

  std::size_t tiles;
  std::size_t count;
  Array<float> floats;
  Array<accel::bfloat16> narrow;
  Array<double> squares;

 private:
  Group& group_;
  Array<double> sums_;
};

void measure_kernels(Group& group, Timer& timer, const Options& options) {
  Operands data(group, options.bytes);
  constexpr std::size_t tile = segment_size;
  std::vector<Segment> table;
  for (std::size_t at = 0; at < data.count; at += tile) {
    table.push_back({.gradient = data.array(0) + at, .offset = at, .wire = at, .state = at, .tensor = 0, .size = tile});
  }
  const auto on_device = upload(group, table);
  const auto targets =
      upload(group, std::vector<WeightInfo>{{data.array(1), data.narrow.data(), -1, 1}, {data.array(1), {}, -1, 1}});
  const auto state = upload(group, std::vector<StepState>{{accel::LossScaler::off(), 1, 1, 1, 1, true}});
  const auto rates = upload(group, std::vector<Rates>{{1e-4F, 1e-4F, 1}});
  const auto marks = upload(group, std::vector{1.0});
  const auto shifts = upload(group, std::vector<std::size_t>{0});
  const Segments segments{on_device.data(), DataType::f32};
  const UpdateContext with_copy{segments, data.tiles, targets.data(), state.data(), {marks.data(), false}, false};
  const UpdateContext alone{segments, data.tiles, targets.data() + 1, state.data(), {marks.data(), false}, false};
  auto& stream = group.stream();

  const auto gigabytes_a_second = [&](int bytes_moved, const std::function<void()>& launch) {
    const auto prepare = [&] {
      data.fill_gradients();
      // The cache is now full of unwritten lines. A kernel that writes leaves as many, but the norm would pay for them.
      if (bytes_moved == sizeof(float)) launch();
    };
    return bytes_moved * static_cast<double>(data.count) / timer(prepare, launch).device * 1e-9;
  };
  const double copy =
      gigabytes_a_second(8, [&] { stream.copy(data.array(1), data.array(0), data.count * sizeof(float)); });
  if (!options.untimed) {
    std::printf("copy of %zu floats: %.0f GB/s. Shares of that (target %.0f%%):\n", data.count, copy, bandwidth_target);
  }

  const auto row = [&]<class Kernel>(const char* name, int bytes_moved, const Kernel& kernel) {
    const auto usual = [&] {
      if constexpr (std::is_same_v<Kernel, SquareGradients>) {
        stream.reduce_tiles(data.tiles, kernel, data.squares.data());
      } else {
        stream.for_each_tile(data.tiles, kernel);
      }
    };
    const auto striped = [&] { run_striped(stream, data.tiles, kernel, data.squares.data()); };
    const auto expected = data.result_of(usual);
    const auto found = data.result_of(striped);
    if (found[0] != expected[0] || found[1] != expected[1] ||
        !(std::abs(found[2] - expected[2]) <= 1e-5 * expected[2])) {
      throw accel::NumericError(cat(name, " gives other results when striped."));
    }
    if (options.untimed) return (void)std::printf("%s: not timed\n", name);
    const double share = 100 * gigabytes_a_second(bytes_moved, usual) / copy;
    std::printf("%s, %d bytes: %.1f%%%s, striped %.1f%%\n", name, bytes_moved, share,
                share < bandwidth_target ? " MISSED" : "", 100 * gigabytes_a_second(bytes_moved, striped) / copy);
  };
  const AdamWKind adamw{data.array(2), data.array(3), 0.1F, 0.001F, 1e-8F};
  row("cast to bf16", 6, PackGradients{segments, data.narrow.data(), 0, data.tiles});
  row("cast back and scale", 6, UnpackGradients{segments, data.narrow.data(), 0.5F});
  row("norm and finiteness", 4, SquareGradients{segments, &state.data()->unscale});
  row("SGD with bf16 copy", 26, Update<SgdKind>{with_copy, rates.data(), shifts.data(), 0.01F, {data.array(2), 0.9F}});
  row("AdamW with bf16 copy", 34, Update<AdamWKind>{with_copy, rates.data(), shifts.data(), 0.01F, adamw});
  row("AdamW", 32, Update<AdamWKind>{alone, rates.data(), shifts.data(), 0.01F, adamw});
}

/// 48 linear layers. There is no backward pass: the gradients are there already.
void measure_step(Group& group, Timer& timer, std::size_t width, bool scaled) {
  std::vector<Array<float>> weights;
  std::vector<accel::Parameter> parameters;
  for (std::size_t p = 0; p < 96; ++p) {
    const std::size_t size = p % 2 == 0 ? width * width : width;
    parameters.push_back({cat('p', p), {size}, weights.emplace_back(group.device(), size).data()});
    randomize(group.stream(), weights[p].data(), size, -0.1F, 0.1F, p);
  }
  const auto scaler = scaled ? accel::LossScaler::dynamic() : accel::LossScaler::off();
  accel::DataParallel ddp(group, parameters, {.scaler = scaler, .clip_norm = 1.0});
  accel::AdamW optimizer(ddp, {.lr = 1e-4});
  const auto before = group.to_host(weights.back());

  std::uint64_t seed = weights.size();
  const float largest = largest_gradient * scaler.scale();
  const auto fill_gradients = [&] {
    for (std::size_t p = 0; p < weights.size(); ++p) {
      randomize(group.stream(), ddp.grad(p), weights[p].size(), -largest, largest, ++seed);
    }
  };
  const Times times = timer(fill_gradients, [&] {
    const auto pass = ddp.backward_pass({.last = true});
    (void)pass.loss_scale();
    for (std::size_t p = weights.size(); p-- > 0;) pass.ready(p);
    ddp.step(optimizer);
  });
  const accel::StepStatus& status = ddp.status();
  if (status.updates != status.step || !(status.norm > 0) || group.to_host(weights.back()) == before) {
    throw accel::NumericError("the benchmark's steps did not update the weights.");
  }
  std::printf("step at width %zu%s: ", width, scaled ? "" : ", no scaler");
  times.device == 0 ? std::printf("not timed\n")
                    : std::printf("%.4f ms (host %.3f, device %.3f)\n", std::max(times.host, times.device) * 1e3,
                                  times.host * 1e3, times.device * 1e3);
}

int run(int argc, char** argv) {
  Options o;
  const std::vector<Flag> flags{
      {0, "size", "SIZE", "of the kernels' gradients (512M)", [&](std::string_view s) { o.bytes = byte_size(s); }},
      {0, "width", "N", "time the step of 48 layers this wide; may be repeated (724)",
       [&](std::string_view n) { o.widths.push_back(number<std::size_t>(n, 1, 32768)); }},
      {0, "repeats", "N", "timed runs of each (20)", number_into(o.repeats, 1, 100'000)},
      {0, "untimed", "", "run everything once, for a sanitizer or the simulated GPU", switch_on(o.untimed)}};
  if (!parse_flags(argc, argv, "Times accel's kernels and its gradient step on one GPU.", flags)) return 0;
  if (o.widths.empty()) o.widths.push_back(724);
  (void)std::setvbuf(stdout, nullptr, _IOLBF, 0);  // A later failure then loses no figure.
  accel::launch_threads<accel::Nccl>(1, [&](Group& group) {
    std::printf("%s\n", group.device().properties().name);
    Timer timer(group.stream(), o.untimed ? 0 : o.repeats);
    measure_kernels(group, timer, o);
    for (const std::size_t width : o.widths) {
      for (const bool scaled : {true, false}) measure_step(group, timer, width, scaled);
    }
  });
  return 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::guarded([&] { return bench::run(argc, argv); });
}
