// nccl-tests' programs on any of accel's backends, under any launcher or none. Try: -b 8 -e 1G -f 2
#include "common/flags.hpp"
#include "common/internals.hpp"
#include "common/ranks.hpp"
#include "sweep/accel_engine.hpp"
#include "sweep/sweep.hpp"

#include <accel/ddp.hpp>

#ifdef ACCEL_WITH_NCCL
#include "sweep/nccl_engine.hpp"
#include "sweep/raw_nccl.hpp"
#endif

namespace bench {
namespace {

template <class B>
SweepVerdict sweep_on(accel::ProcessGroup<B>& job, accel::ProcessGroup<B>& group, int number,
                      const SweepOptions& options) {
  require(!options.raw, "--raw times NCCL, but the backend is ", group.backend_name(), ". Leave it out.");
  require(options.cta_policy.value_or(0) == 0, "-x is for NCCL's kernels on a GPU, but the backend is ",
          group.backend_name(), ". Leave it out.");
  AccelEngine engine(job, group, number);
  if (options.first_device) engine.bind_to_core(*options.first_device + this_task().place);
  return run_sweep(options, engine);
}

#ifdef ACCEL_WITH_NCCL
SweepVerdict sweep_on(accel::ProcessGroup<accel::Nccl>& job, accel::ProcessGroup<accel::Nccl>& group, int number,
                      const SweepOptions& options) {
  const int policy = options.cta_policy.value_or(0);
  require(policy == 0 || loaded_nccl_version() >= NCCL_VERSION(2, 28, 0), "-x ", policy, " needs NCCL 2.28, but ",
          nccl_version_text(loaded_nccl_version()), " is loaded.");
  if (options.default_stream) group.set_stream(group.device().adopt(nullptr));
  NcclEngine engine(job, group, number);
  std::optional<RawNccl> raw;
  if (options.raw) raw.emplace(group);
  return run_sweep(options, engine, raw ? &*raw : nullptr);
}
#endif

/// nccl-tests splits a launcher's tasks. Rank 0's rule counts, as a launcher need not pass it on to other hosts.
template <class B>
SweepVerdict split_and_sweep(accel::ProcessGroup<B>& job, const SweepOptions& options) {
  Split split = options.split;
  job.broadcast(std::span(&split, 1));
  if (split.operation == 0) {
    require(options.split.operation == 0, "its NCCL_TESTS_SPLIT or NCCL_TESTS_SPLIT_MASK is not set on rank 0.");
    return sweep_on(job, job, 0, options);
  }
  const int number = split.group_of(job.rank() / this_task().ranks);
  auto group = job.split(number);
  return sweep_on(job, group, number, options);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::guarded([&] {
    const auto options = bench::parse_sweep_options(argc, argv);
    if (!options) return 0;
    bench::ask_for_ranks(options->ranks_per_task());
    if (options->cta_policy) ::setenv("NCCL_CTA_POLICY", bench::cat(*options->cta_policy).c_str(), 1);
    accel::GroupOptions group{.timeout = options->timeout};
    if (options->first_device) group.gpu = *options->first_device + bench::this_task().place;
    const auto body = [&](auto& job) { return bench::split_and_sweep(job, *options).status(); };
    return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv, body, group);
  });
}
