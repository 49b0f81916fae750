/// @file
/// The bodies of Shm.
#pragma once

#include <accel/comm/shm/shm.hpp>
#include <accel/detail/base/cores.hpp>
#include <accel/detail/base/inline.hpp>
#include <accel/detail/comm/cpu_stream.hpp>
#include <accel/detail/comm/shm/engine.hpp>

#include <algorithm>
#include <memory>
#include <span>

namespace accel {

ACCEL_INLINE detail::DeviceInventory Shm::inventory() {
  const int cores = detail::usable_cores();
  return {.devices = cores, .default_ranks = std::min(cores, 8), .summary = detail::counted(cores, "CPU core")};
}

ACCEL_INLINE Shm::Shm(detail::GroupContext& group, const GroupOptions& options) : device_(options.cpu) {
  detail::require(group.world().local_size == group.world().size, group.who(),
                  ": the shm backend needs all ranks on one host, ", "but this one has ", group.world().local_size,
                  ". Use Nccl or Gloo across hosts.");
  engine_ = std::make_unique<detail::ShmEngine>(group, device_.simd());
}

ACCEL_INLINE Shm::~Shm() = default;

ACCEL_INLINE void Shm::run(const detail::Collective& collective, Cpu::Stream& stream) {
  detail::run_on_stream(*engine_, collective, stream);
}

ACCEL_INLINE void Shm::exchange(std::span<const detail::PeerTransfer> transfers, Cpu::Stream& stream) {
  detail::run_on_stream(*engine_, transfers, stream);
}

ACCEL_INLINE std::shared_ptr<void> Shm::allocate(std::size_t bytes, std::size_t most) {
  return engine_->allocate(bytes, most);
}

}  // namespace accel
