/// @file
/// The built-in backend: CPU ranks of one host, over 256 KiB of shared memory a rank.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/detail/base/cores.hpp>
#include <accel/detail/comm/shm/engine.hpp>
#include <accel/detail/comm/shm/region.hpp>
#include <accel/device/cpu/cpu.hpp>

#include <algorithm>
#include <cstddef>

namespace accel {

class Shm {
 public:
  using Device = Cpu;
  static constexpr bool checks_calls = true;
  static constexpr bool spans_hosts = false;
  static constexpr bool takes_parts = true;

  static detail::DeviceInventory inventory() {
    const int cores = detail::usable_cores();
    return {.devices = cores, .default_ranks = std::min(cores, 8), .summary = detail::counted(cores, "CPU core")};
  }

  Shm(detail::Job& job, const GroupOptions& options)
      : device_(options.cpu), region_(job, region_bytes(job.world())), engine_(job, region_.data(), device_.simd()) {}

  [[nodiscard]] const Cpu& device() const noexcept { return device_; }

  void run(const detail::Collective& collective, Cpu::Stream& stream) {
    if (stream.is_inline()) return engine_.run(collective);
    stream.run([this, collective] { engine_.run(collective); });
  }

  // The engine's waits watch the job's first failure, so there is nothing more to check or to stop.
  void check() const noexcept {}
  void abort() const noexcept {}

 private:
  static std::size_t region_bytes(const World& world) {
    detail::require(world.local_size == world.size, detail::who(world),
                    ": the shm backend needs all ranks on one host, ", "but this one has ", world.local_size,
                    ". Use Nccl or Gloo across hosts.");
    detail::require(world.size <= detail::ShmEngine::max_ranks, "the shm backend takes at most ",
                    detail::ShmEngine::max_ranks, " ranks, not ", world.size, '.');
    return detail::Rounds::region_bytes(static_cast<std::size_t>(world.size));
  }

  Cpu device_;
  detail::SharedRegion region_;
  detail::ShmEngine engine_;
};

static_assert(Backend<Shm>);

}  // namespace accel
