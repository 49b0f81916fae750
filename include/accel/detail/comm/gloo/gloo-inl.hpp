/// @file
/// The bodies of Gloo.
#pragma once

#include <accel/comm/gloo/gloo.hpp>
#include <accel/detail/base/inline.hpp>
#include <accel/detail/comm/cpu_stream.hpp>
#include <accel/detail/comm/gloo/engine.hpp>

#include <memory>
#include <span>

namespace accel {

ACCEL_INLINE detail::DeviceInventory Gloo::inventory() { return Shm::inventory(); }

ACCEL_INLINE Gloo::Gloo(detail::GroupContext& group, const GroupOptions& options) {
  // Waiting for a network takes no core, so there the overlap is worth a thread.
  CpuOptions cpu = options.cpu;
  cpu.communication_worker = cpu.communication_worker.value_or(group.world().local_size < group.world().size);
  device_ = Cpu(cpu);
  engine_ = std::make_unique<detail::GlooEngine>(group, device_.simd());
}

ACCEL_INLINE Gloo::~Gloo() = default;

ACCEL_INLINE void Gloo::run(const detail::Collective& collective, Cpu::Stream& stream) {
  detail::run_on_stream(*engine_, collective, stream);
}

ACCEL_INLINE void Gloo::exchange(std::span<const detail::PeerTransfer> transfers, Cpu::Stream& stream) {
  detail::run_on_stream(*engine_, transfers, stream);
}

ACCEL_INLINE std::shared_ptr<void> Gloo::allocate(std::size_t bytes, std::size_t most) {
  return engine_->allocate(bytes, most);
}

ACCEL_INLINE void Gloo::abort() noexcept { engine_->abort(); }

}  // namespace accel
