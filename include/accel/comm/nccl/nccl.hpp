/// @file
/// The GPU backend: one rank for each GPU, as a process or a thread, on any number of hosts. Each group has a
/// communicator, and all of a rank's groups share one stream, so its calls run in the order in which it made them.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/device/cuda/cuda.hpp>
#include <accel/job/world.hpp>

#include <nccl.h>
#include <memory>
#include <span>

namespace accel {

namespace detail {
class NcclEngine;
}  // namespace detail

/// The backend for NVIDIA GPUs, with one rank for each GPU on any number of hosts. It needs the CMake target
/// `accel::nccl`.
class Nccl {
 public:
  using Device = Cuda;  ///< Each of its ranks computes on a GPU.
  /// @cond
  static constexpr bool checks_calls = false;
  static constexpr bool spans_hosts = true;

  static detail::DeviceInventory inventory();

  /// `borrowed` names a communicator that the program already has; see `join`.
  Nccl(detail::GroupContext& group, const GroupOptions& options, ncclComm_t* borrowed = nullptr);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl();
  /// @endcond

  /// The GPU that this rank computes on.
  [[nodiscard]] const Cuda& device() const noexcept { return device_; }

  /// @cond
  void run(const detail::Collective& collective, Cuda::Stream& stream);
  void exchange(std::span<const detail::PeerTransfer> transfers, Cuda::Stream& stream);
  void check();
  void abort() noexcept;
  /// @endcond

 private:
  Cuda device_;
  std::unique_ptr<detail::NcclEngine> engine_;
};

static_assert(Backend<Nccl>);

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/comm/nccl/nccl-inl.hpp>
#endif
