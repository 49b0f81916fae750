/// @file
/// The bodies of Nccl.
#pragma once

#include <accel/comm/nccl/nccl.hpp>
#include <accel/detail/base/inline.hpp>
#include <accel/detail/comm/nccl/engine.hpp>

#include <memory>
#include <span>

namespace accel {

ACCEL_INLINE detail::DeviceInventory Nccl::inventory() {
  const detail::CudaCount count = detail::count_gpus_in_child();
  const detail::GpuInventory found = detail::gpu_inventory(count);
  return {.devices = found.gpus,
          .default_ranks = found.gpus,
          .gpus = true,
          .summary = found.summary,
          .model = count.model.data()};
}

ACCEL_INLINE Nccl::Nccl(detail::GroupContext& group, const GroupOptions& options, ncclComm_t* borrowed)
    : device_(detail::choose_gpu(group.world(), options.gpu)),
      engine_(std::make_unique<detail::NcclEngine>(group, device_, borrowed)) {}

ACCEL_INLINE Nccl::~Nccl() = default;

ACCEL_INLINE void Nccl::run(const detail::Collective& collective, Cuda::Stream& stream) {
  engine_->run(collective, stream);
}

ACCEL_INLINE void Nccl::exchange(std::span<const detail::PeerTransfer> transfers, Cuda::Stream& stream) {
  engine_->exchange(transfers, stream);
}

ACCEL_INLINE void Nccl::check() { engine_->check(); }

ACCEL_INLINE void Nccl::abort() noexcept { engine_->abort(); }

}  // namespace accel
