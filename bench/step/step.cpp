// What accel adds to forward and backward: a whole step (reduce, unscale, overflow check, clip, AdamW) minus zeroing,
// forward and backward alone. With no flags it is the work of peers/step_torch.py.
#include "../common/flags.hpp"
#include "../common/internals.hpp"
#include "../common/measure.hpp"
#include "../common/ranks.hpp"
#include "model.hpp"

#include <accel/ddp.hpp>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace bench {
namespace {

constexpr int warm_ups = 3;

enum Kind : std::size_t { local, whole, serial, backward, all_reduce, kinds };
using Times = std::array<double, kinds>;

struct Options {
  Shape shape;
  int ranks_here = 0;
  int steps = 9;
  bool overlap = false;
  accel::DataParallelOptions ddp{.scaler = accel::LossScaler::dynamic(), .clip_norm = 1.0};
};

/// Writes where a BackwardPass does, and tells nobody.
struct LocalPass {
  const float* scale;
  std::vector<accel::DeviceSpan<float>> gradients;

  [[nodiscard]] const float* loss_scale() const noexcept { return scale; }
  [[nodiscard]] float* grad(std::size_t parameter) const noexcept { return gradients[parameter].data(); }
  void ready(std::size_t /*parameter*/) const noexcept {}
};

template <class B>
class Benchmark {
 public:
  Benchmark(accel::ProcessGroup<B>& group, const Options& options)
      : group_(group),
        options_(options),
        model_(group, options.shape),
        started_((group.barrier(), now())),
        ddp_(group, model_.parameters(), options.ddp),
        optimizer_(ddp_, {.lr = 1e-4}),
        local_{model_.one(), {}} {
    for (const auto& parameter : ddp_.parameters()) {
      local_.gradients.emplace_back(ddp_.grad(local_.gradients.size()), element_count(parameter));
    }
  }

  void run() {
    const double set_up = (now() - started_) * 1e3;
    const std::uint64_t untrained = hash_of_weights();
    const double norm = checked_norm();
    const Times ms = measure();
    expect(ddp_.status().updates == ddp_.status().step && ddp_.status().finite, "steps were skipped");
    const auto hashes = group_.gather(std::array{hash_of_weights()});
    expect(hashes[0][0] != untrained, "the weights did not change");
    expect(std::count(hashes.begin(), hashes.end(), hashes[0]) == group_.size(), "the ranks' weights differ");
    if (!group_.is_main()) return;
    std::printf("local %.2f ms, whole %.2f ms, added %.2f ms\n", ms[local], ms[whole], ms[whole] - ms[local]);
    if (options_.overlap) {
      std::printf("serial %.2f ms, backward %.2f ms, allreduce %.2f ms, hidden %.0f%%\n", ms[serial], ms[backward],
                  ms[all_reduce], 100 * (ms[serial] - ms[whole]) / std::min(ms[backward], ms[all_reduce]));
    }
    std::printf("set-up %.2f ms, throughput %.1f samples/s, memory %.1f MB, norm %.6g, checks passed\n", set_up,
                samples() / ms[whole] * 1e3, peak_megabytes(), norm);
  }

 private:
  template <class... Parts>
  static void expect(bool holds, const Parts&... parts) {
    if (!holds) throw accel::NumericError(cat("the benchmark's check failed: ", parts..., '.'));
  }

  [[nodiscard]] double samples() const { return static_cast<double>(options_.shape.rows) * group_.size(); }

  /// The kinds of work take turns, so that a machine whose speed drifts slows all alike.
  Times measure() {
    std::size_t elements = 0;
    for (const auto& gradient : local_.gradients) elements += gradient.size();
    accel::Buffer<float, typename B::Device> as_many(group_.device(), options_.overlap ? elements : 0);
    std::array<std::vector<double>, kinds> times;
    for (int step = -warm_ups; step < options_.steps; ++step) {
      const auto time = [&](Kind kind, const std::function<void()>& work) {
        const double seconds = seconds_for(group_, work);
        if (step >= 0) times[kind].push_back(seconds * 1e3);
      };
      time(local, [&] { local_step(); });
      if (options_.overlap) time(backward, [&] { model_.backward(local_); });
      zero();
      time(whole, [&] { whole_step(true); });
      if (options_.overlap) time(serial, [&] { whole_step(false); });
      if (options_.overlap) time(all_reduce, [&] { group_.all_reduce(as_many); });
    }
    Times medians{};
    for (std::size_t kind = 0; kind < kinds; ++kind) medians[kind] = times[kind].empty() ? 0 : median(times[kind]);
    return medians;
  }

  void zero() {
    for (const auto& gradient : local_.gradients)
      group_.stream().zero(gradient.data(), gradient.size() * sizeof(float));
  }

  void local_step() {
    zero();
    model_.forward();
    model_.backward(local_);
  }

  /// The update leaves the gradients zero.
  void whole_step(bool overlapped) {
    const auto pass = ddp_.backward_pass({.last = overlapped});
    model_.forward();
    model_.backward(pass);
    pass.count(options_.shape.rows);
    ddp_.step(optimizer_);
  }

  /// Makes the first step, and finds its gradient again with none of DataParallel's buckets, scaling or kernels.
  double checked_norm() {
    local_step();
    double squares = 0;
    for (const auto& gradient : local_.gradients) {
      group_.all_reduce(gradient);
      for (const double value : group_.to_host(gradient)) squares += value * value;
    }
    const double expected = std::sqrt(squares) / samples();
    zero();
    whole_step(true);
    const double norm = ddp_.status().norm;
    expect(std::abs(norm - expected) <= 1e-3 * expected, "the gradient's norm is ", norm, ", not ", expected);
    return norm;
  }

  std::uint64_t hash_of_weights() {
    std::uint64_t hash = 0;
    for (const auto& parameter : ddp_.parameters()) {
      const accel::DeviceSpan bits(static_cast<const std::uint32_t*>(parameter.data.address), element_count(parameter));
      for (const std::uint32_t word : group_.to_host(bits)) hash = hash * golden_ratio + word;
    }
    return hash;
  }

  accel::ProcessGroup<B>& group_;
  const Options& options_;
  Model<B> model_;
  double started_;
  accel::DataParallel<B> ddp_;
  accel::AdamW<B> optimizer_;
  LocalPass local_;
};

bool parse(int argc, char** argv, Options& o) {
  const auto take_wire = [&](std::string_view name) {
    require(name == "f16" || name == "bf16", "Choose f16 or bf16.");
    o.ddp.buckets.wire_type = name == "f16" ? accel::DataType::f16 : accel::DataType::bf16;
  };
  return parse_flags(
      argc, argv, "Times what accel adds to the forward and backward passes of a stack of linear layers.",
      {{'g', "ranks", "N", "ranks to start on this host (one for each device)", number_into(o.ranks_here, 1, 2048)},
       {0, "sharded", "", "shard the optimizer", switch_on(o.ddp.sharded)},
       {0, "layers", "N", "each is two tensors (48)", number_into(o.shape.layers, 1, 1'000'000)},
       {0, "width", "N", "inputs and outputs of a layer (724)", number_into(o.shape.width, 1, 32768)},
       {0, "rows", "N", "samples on each rank (1)", number_into(o.shape.rows, 1, 32768)},
       {0, "steps", "N", "to take the median of (9)", number_into(o.steps, 1, 1'000'000)},
       {0, "bucket", "SIZE", "of a bucket (25M on GPUs, 1M on CPUs)",
        [&](std::string_view size) { o.ddp.buckets.bytes = byte_size(size); }},
       {0, "wire", "f16|bf16", "send gradients in 16 bits", take_wire},
       {0, "overlap", "", "also find how much communication the backward pass hides", switch_on(o.overlap)}});
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::guarded([&] {
    bench::Options options;
    if (!bench::parse(argc, argv, options)) return 0;
    bench::ask_for_ranks(options.ranks_here);
    openblas_set_num_threads(1);  // Like the peer, which also flushes denormals.
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040U);
#endif
    const auto body = [&](auto& group) { bench::Benchmark(group, options).run(); };
    return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv, body,
                                                               {.cpu = {.communication_worker = options.overlap}});
  });
}
