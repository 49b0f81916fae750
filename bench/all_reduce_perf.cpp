// nccl-tests' all_reduce_perf on any of accel's backends, under any launcher or none. Try: -b 8 -e 1G -f 2
#include "common/flags.hpp"
#include "common/internals.hpp"
#include "common/ranks.hpp"
#include "sweep/accel_engine.hpp"
#include "sweep/sweep.hpp"

#include <accel/ddp.hpp>

#ifdef ACCEL_WITH_NCCL
#include "sweep/raw_nccl.hpp"
#endif

namespace bench {
namespace {

template <class B>
std::size_t sweep_on(accel::ProcessGroup<B>& group, const SweepOptions& options) {
  require(!options.raw, "--raw times NCCL, but the backend is ", group.backend_name(), ". Leave it out.");
  const Place place{.device = group.world().local_rank, .bus = "cpu", .name = "CPU"};
  AccelEngine engine(group, cat("accel, backend ", group.backend_name()), place);
  return run_sweep(options, engine);
}

#ifdef ACCEL_WITH_NCCL
std::size_t sweep_on(accel::ProcessGroup<accel::Nccl>& group, const SweepOptions& options) {
  const cudaDeviceProp gpu = group.device().properties();
  std::array<char, 32> bus{};
  (void)std::snprintf(bus.data(), bus.size(), "%04x:%02x:%02x", gpu.pciDomainID, gpu.pciBusID, gpu.pciDeviceID);
  const std::string version = nccl_version_text(loaded_nccl_version());
  AccelEngine engine(group, cat("accel, backend nccl ", version),
                     {.device = group.device().index(), .bus = bus.data(), .name = gpu.name});
  std::optional<RawNccl> raw;
  if (options.raw) raw.emplace(group);
  return run_sweep(options, engine, raw ? &*raw : nullptr);
}
#endif

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::guarded([&] {
    const auto options = bench::parse_sweep_options(argc, argv);
    if (!options) return 0;
    bench::ask_for_ranks(options->ranks_here);
    const auto body = [&](auto& group) { return bench::sweep_on(group, *options) == 0 ? 0 : 1; };
    return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv, body, {.timeout = options->timeout});
  });
}
