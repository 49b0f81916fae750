// What accel adds to forward and backward: a whole step (reduce, unscale, overflow check, clip, AdamW) minus zeroing,
// forward and backward alone. With no flags it is the work of peers/step_lean.py.
#include "../common/flags.hpp"
#include "../common/host.hpp"
#include "../common/internals.hpp"
#include "../common/measure.hpp"
#include "../common/ranks.hpp"
#include "model.hpp"
#include "passes.hpp"

#include <accel/ddp.hpp>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace bench {
namespace {

constexpr int warm_ups = 3;

enum Kind : std::size_t { local, whole, serial, backward, all_reduce, fetching, forward, gathers, kinds };
using Times = std::array<double, kinds>;

struct Options {
  Shape shape;
  int ranks_here = 0;
  int steps = 9;
  bool overlap = false;
  std::optional<accel::Sharding> level;
  accel::DataParallelOptions ddp{.scaler = accel::LossScaler::dynamic(), .clip_norm = 1.0};
};

template <class B>
class Benchmark {
 public:
  Benchmark(accel::ProcessGroup<B>& group, const Options& options)
      : group_(group),
        options_(options),
        has_units_(options.ddp.sharding >= accel::Sharding::gradients),
        model_(group, options.shape),
        expected_norm_(first_norm()),
        started_((group.barrier(), now())),
        ddp_(group, model_.parameters(), with_units(options.ddp)),
        optimizer_(ddp_, {.lr = 1e-4}),
        local_{model_.one()} {}

  void run() {
    const double set_up = (now() - started_) * 1e3;
    const std::uint64_t untrained = hash_of_weights();
    whole_step(true);
    const double norm = ddp_.status().norm;
    expect(std::abs(norm - expected_norm_) <= 1e-3 * expected_norm_, "the gradient's norm is ", norm, ", not ",
           expected_norm_);
    find_addresses();
    const Times ms = measure();
    expect(ddp_.status().updates + 1 == ddp_.status().step && ddp_.status().finite, "steps were skipped");
    const auto hashes = group_.gather(std::array{hash_of_weights()});
    expect(hashes[0][0] != untrained, "the weights did not change");
    expect(std::count(hashes.begin(), hashes.end(), hashes[0]) == group_.size(), "the ranks' weights differ");
    const auto shared_away = [] { return resident_megabytes("Rss:") - resident_megabytes("Pss:"); };
    const double own_bytes =
        group_.all_reduce(peak_megabytes() - shared_away() - at_start_, accel::ReduceOp::max) * 1e6;
    if (!group_.is_main()) return;
    std::printf("local %.2f ms, whole %.2f ms, added %.2f ms\n", ms[local], ms[whole], ms[whole] - ms[local]);
    if (measures(fetching)) {
      std::printf("fetching %.2f ms, forward %.2f ms, gathers %.2f ms, hidden %.0f%%\n", ms[fetching], ms[forward],
                  ms[gathers], 100 * (ms[forward] + ms[gathers] - ms[fetching]) / std::min(ms[forward], ms[gathers]));
    } else if (measures(serial)) {
      std::printf("serial %.2f ms, backward %.2f ms, allreduce %.2f ms, hidden %.0f%%\n", ms[serial], ms[backward],
                  ms[all_reduce], 100 * (ms[serial] - ms[whole]) / std::min(ms[backward], ms[all_reduce]));
    }
    if (B::Device::host_memory) {
      std::printf("peak %.2f bytes a weight, beyond the %.1f MB of an empty program\n",
                  own_bytes / static_cast<double>(size()), at_start_);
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
  [[nodiscard]] std::size_t layers() const { return static_cast<std::size_t>(options_.shape.layers); }
  [[nodiscard]] std::size_t size() const {
    return layers() * (element_count(ddp_.parameters()[0]) + element_count(ddp_.parameters()[1]));
  }

  [[nodiscard]] bool measures(Kind kind) const {
    return kind <= whole || (options_.overlap && has_units_ == (kind >= fetching));
  }

  [[nodiscard]] accel::DataParallelOptions with_units(accel::DataParallelOptions options) const {
    if (has_units_) options.units = model_.units();
    return options;
  }

  double first_norm() {
    ReferencePass<B> pass(group_, model_.parameters(), model_.one());
    model_.forward(pass);
    model_.backward(pass);
    return std::sqrt(pass.squares) / samples();
  }

  /// Takes a step that does nothing else.
  void find_addresses() {
    local_.all_weights.resize(2 * layers());
    local_.gradients.resize(2 * layers());
    const auto pass = ddp_.backward_pass();
    for (std::size_t l = layers(); l-- > 0;) {
      const auto scope = AccelPass<B>{ddp_, has_units_, &pass}.use(l);
      for (const std::size_t p : {2 * l, 2 * l + 1}) {
        local_.all_weights[p] = ddp_.weights(p);
        local_.gradients[p] = {pass.grad(p), element_count(ddp_.parameters()[p])};
        pass.ready(p);
      }
    }
    ddp_.finish();
    ddp_.discard();
  }

  /// The kinds of work take turns, so that a machine whose speed drifts slows all alike.
  Times measure() {
    accel::Buffer<float, typename B::Device> as_many(group_.device(), measures(all_reduce) ? size() : 0);
    AccelPass<B> source{ddp_, has_units_};
    std::array<std::vector<double>, kinds> times;
    for (int step = -warm_ups; step < options_.steps; ++step) {
      const auto time = [&](Kind kind, const std::function<void()>& work) {
        if (!measures(kind)) return;
        double seconds = seconds_for(group_, work);
        if (kind >= fetching)
          seconds = group_.all_reduce(seconds, accel::ReduceOp::max);  // Gathers wait for the slowest.
        if (step >= 0) times[kind].push_back(seconds * 1e3);
      };
      time(local, [&] { local_step(); });
      time(backward, [&] { model_.backward(local_); });
      zero();
      time(whole, [&] { whole_step(true); });
      time(serial, [&] { whole_step(false); });
      time(all_reduce, [&] { group_.all_reduce(as_many); });
      time(fetching, [&] { model_.forward(source); });
      time(forward, [&] { model_.forward(local_); });
      time(gathers, [&] {
        for (std::size_t l = 0; l < layers(); ++l) (void)source.use(l);
      });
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
    model_.forward(local_);
    model_.backward(local_);
  }

  /// The update leaves the gradients zero.
  void whole_step(bool overlapped) {
    const auto pass = ddp_.backward_pass({.last = overlapped});
    AccelPass<B> source{ddp_, has_units_};
    model_.forward(source);
    source.pass = &pass;
    model_.backward(source);
    pass.count(options_.shape.rows);
    ddp_.step(optimizer_);
  }

  /// In small pieces, which do not show in the peak memory.
  std::uint64_t hash_of_weights() {
    constexpr std::size_t most = 16384;
    std::uint64_t hash = 0;
    for (std::size_t l = 0; l < layers(); ++l) {
      const auto scope = AccelPass<B>{ddp_, has_units_}.use(l);
      for (const std::size_t p : {2 * l, 2 * l + 1}) {
        const auto* const words = reinterpret_cast<const std::uint32_t*>(ddp_.weights(p));
        for (std::size_t at = 0, end = element_count(ddp_.parameters()[p]); at < end; at += most) {
          for (const std::uint32_t word : group_.to_host(accel::DeviceSpan(words + at, std::min(most, end - at))))
            hash = hash * golden_ratio + word;
        }
      }
    }
    return hash;
  }

  accel::ProcessGroup<B>& group_;
  const Options& options_;
  double at_start_ = resident_megabytes("Pss:");
  bool has_units_;
  Model<B> model_;
  double expected_norm_;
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
  const auto take_bucket = [&](std::string_view size) {
    o.ddp.buckets.automatic_bytes = size == "auto";
    o.ddp.buckets.bytes = size == "auto" ? std::nullopt : std::optional(byte_size(size));
  };
  const auto take_level = [&](std::string_view name) {
    constexpr std::array<std::string_view, 4> names{"none", "optimizer", "gradients", "weights"};
    const auto level = std::find(names.begin(), names.end(), name) - names.begin();
    require(level < std::ssize(names), "Choose none, optimizer, gradients or weights.");
    o.level = static_cast<accel::Sharding>(level);
  };
  const bool runs = parse_flags(
      argc, argv, "Times what accel adds to the forward and backward passes of a stack of linear layers.",
      {{'g', "ranks", "N", "ranks to start on this host (one for each device)", number_into(o.ranks_here, 1, 2048)},
       {0, "shard", "LEVEL", "none, optimizer, gradients or weights (none)", take_level},
       {0, "sharded", "", "the same as --shard optimizer", switch_on(o.ddp.sharded)},
       {0, "layers", "N", "each is two tensors (48)", number_into(o.shape.layers, 1, 1'000'000)},
       {0, "width", "N", "inputs and outputs of a layer (724)", number_into(o.shape.width, 1, 32768)},
       {0, "rows", "N", "samples on each rank (1)", number_into(o.shape.rows, 1, 32768)},
       {0, "steps", "N", "to take the median of (9)", number_into(o.steps, 1, 1'000'000)},
       {0, "bucket", "SIZE", "of a bucket, or auto (25M on GPUs, 1M on CPUs)", take_bucket},
       {0, "wire", "f16|bf16", "send gradients in 16 bits", take_wire},
       {0, "overlap", "", "also find how much the backward pass hides, or with sharded weights the forward",
        switch_on(o.overlap)}});
  require(!o.ddp.sharded || !o.level || o.level == accel::Sharding::optimizer,
          "--sharded and --shard disagree. Give one.");
  require(
      !o.overlap || o.level != accel::Sharding::gradients,
      "--overlap has nothing to compare with at the level `gradients`, which always sends during the backward pass.");
  o.ddp.sharding = o.level.value_or(accel::Sharding::none);
  return runs;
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
