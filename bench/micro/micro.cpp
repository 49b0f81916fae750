// Google Benchmark suites for the collectives, the step's kernels, the sampler and the gather, on any backend.
// ACCEL_NPROC=1 leaves the step's kernels without their communication.
#include "../common/host.hpp"
#include "../common/internals.hpp"
#include "../common/measure.hpp"
#include "together.hpp"

#include <accel/ddp.hpp>

namespace bench {
namespace {

using accel::DataType;
using accel::ReduceOp;
using benchmark::State;

std::size_t size_in(const State& state) { return static_cast<std::size_t>(state.range(0)); }

/// `call(whole, own)` gets a buffer of about the given bytes, and this rank's part of it.
template <class T, class B, class Call>
void add_collective(accel::ProcessGroup<B>& group, const std::string& name, Call call) {
  add(group, name,
      [call](auto& ranks, State& state) {
        const auto size = static_cast<std::size_t>(ranks.size());
        const std::size_t part = divide_up(size_in(state) / sizeof(T), size);
        accel::Buffer<T, typename B::Device> buffer(ranks.device(), part * size);
        const auto own = buffer.device_span().subspan(static_cast<std::size_t>(ranks.rank()) * part, part);
        ranks.stream().zero(buffer.data(), buffer.size() * sizeof(T));  // Untouched pages would all be the same page.
        time_together(ranks, state, [&] { call(buffer.device_span(), own); });
        state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(buffer.size() * sizeof(T)));
      })
      ->RangeMultiplier(32)
      ->Range(32, 32 << 20);
}

template <class B>
void add_collectives(accel::ProcessGroup<B>& group) {
  const auto all_reduce = [&](auto whole, auto) { group.all_reduce(whole, ReduceOp::sum, group.stream()); };
  add_collective<float>(group, "all_reduce/f32", all_reduce);
  add_collective<accel::bfloat16>(group, "all_reduce/bf16", all_reduce);
  add_collective<accel::half>(group, "all_reduce/f16", all_reduce);
  add_collective<float>(group, "reduce_scatter",
                        [&](auto whole, auto own) { group.reduce_scatter(whole, own, ReduceOp::sum, group.stream()); });
  add_collective<float>(group, "all_gather",
                        [&](auto whole, auto own) { group.all_gather(own, whole, group.stream()); });
  add_collective<float>(group, "broadcast", [&](auto whole, auto) { group.broadcast(whole, 0, group.stream()); });
  add(group, "barrier", [](auto& ranks, State& state) { time_together(ranks, state, [&] { ranks.barrier(); }); });
}

enum class Half { finish, adamw, sgd };

/// One half of a step on one tensor. The gradients stay zero, which takes as long as any other value.
template <class B>
void add_step(accel::ProcessGroup<B>& group, const std::string& name, Half timed, accel::DataParallelOptions options) {
  options.clip_norm = 1;
  add(group, name,
      [timed, options](auto& ranks, State& state) {
        accel::Buffer<float, typename B::Device> weights(ranks.device(), size_in(state));
        accel::DataParallel ddp(ranks, {{"weights", {weights.size()}, weights.data()}}, options);
        const auto measure = [&](auto optimizer) {
          const auto step = [&] {
            ddp.backward_pass({.last = false}).ready(0);
            const double finish = seconds_for(ranks, [&] { ddp.finish(); });
            const double apply = seconds_for(ranks, [&] { ddp.apply(optimizer); });
            return timed == Half::finish ? finish : apply;
          };
          (void)step();
          double seconds = 0;
          for ([[maybe_unused]] const auto iteration : state) seconds += step();
          agree_on_time(ranks, state, seconds);
        };
        timed == Half::adamw ? measure(accel::AdamW(ddp)) : measure(accel::Sgd(ddp, {.momentum = 0.9}));
        state.SetItemsProcessed(state.iterations() * state.range(0));
      })
      ->Arg(1 << 16)
      ->Arg(1 << 24);
}

template <class B>
void add_steps(accel::ProcessGroup<B>& group) {
  add_step(group, "finish/f32", Half::finish, {});
  add_step(group, "finish/bf16", Half::finish, {.buckets = {.gradient_type = DataType::bf16}});
  add_step(group, "finish/bf16_wire", Half::finish, {.buckets = {.wire_type = DataType::bf16}});
  add_step(group, "finish/sharded", Half::finish, {.sharded = true});
  add_step(group, "finish/reproducible", Half::finish, {.reproducible = true});
  add_step(group, "apply/adamw", Half::adamw, {});
  add_step(group, "apply/adamw_sharded", Half::adamw, {.sharded = true});
  add_step(group, "apply/sgd", Half::sgd, {});
}

template <class B>
void add_data(accel::ProcessGroup<B>& group) {
  add(group, "sampler",
      [](auto& ranks, State& state) {
        const accel::DistributedSampler sampler(ranks,
                                                {.size = size_in(state), .global_batch = 1024, .micro_batch = 32});
        std::size_t step = 0;
        time_together(ranks, state, [&] {
          for (const auto& batch : sampler.step(step += 999'983)) {  // Each step is a seek.
            for (const std::size_t index : batch.indices()) benchmark::DoNotOptimize(index);
          }
        });
        state.SetItemsProcessed(state.iterations() * 1024);
      })
      ->Arg(1 << 14)
      ->Arg(1 << 24)
      ->Arg(std::int64_t{1} << 34);

  add(group, "gather_for_eval",
      [](auto& ranks, State& state) {
        const auto shard = accel::eval_shard(ranks, size_in(state), 64);
        std::vector<std::vector<std::int32_t>> outputs;
        for (const std::size_t index : shard.indices()) outputs.emplace_back(index % 17, 1);
        time_together(ranks, state, [&] {
          const auto all = accel::gather_for_eval(ranks, shard, outputs);
          if (all.size() != size_in(state) || all[all.size() - 1].size() != (all.size() - 1) % 17) {
            throw accel::Error("the benchmark's check failed: the gather lost or moved an output.");
          }
        });
        state.SetItemsProcessed(state.iterations() * state.range(0));
        state.counters["peak_MB"] = peak_megabytes();
      })
      ->Arg(4000)
      ->Arg(1'000'000)
      ->Arg(10'000'000);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv, [&](auto& group) {
    bench::add_collectives(group);
    bench::add_steps(group);
    bench::add_data(group);
    return bench::run_together(group, {argv, argv + argc});
  });
}
