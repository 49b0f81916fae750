/// @file
/// The built-in backend: CPU ranks of one host, over 320 KiB of shared memory a rank and the buffers that it makes.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/device/cpu/cpu.hpp>
#include <accel/job/world.hpp>

#include <cstddef>
#include <memory>
#include <span>

namespace accel {

namespace detail {
class ShmEngine;
}  // namespace detail

/// The backend for CPU ranks on one host, which communicate through shared memory. It needs no library, and is the
/// default.
class Shm {
 public:
  using Device = Cpu;  ///< Its ranks compute on the CPU.
  /// @cond
  static constexpr bool checks_calls = true;
  static constexpr bool spans_hosts = false;
  static constexpr bool takes_parts = true;

  static detail::DeviceInventory inventory();

  Shm(detail::GroupContext& group, const GroupOptions& options);
  Shm(const Shm&) = delete;
  Shm& operator=(const Shm&) = delete;
  ~Shm();
  /// @endcond

  /// The device that this rank computes on.
  [[nodiscard]] const Cpu& device() const noexcept { return device_; }

  /// @cond
  void run(const detail::Collective& collective, Cpu::Stream& stream);
  void exchange(std::span<const detail::PeerTransfer> transfers, Cpu::Stream& stream);
  [[nodiscard]] std::shared_ptr<void> allocate(std::size_t bytes, std::size_t most);

  // The engine's waits watch the job's first failure, so there is nothing more to check or to stop.
  void check() const noexcept {}
  void abort() const noexcept {}
  /// @endcond

 private:
  Cpu device_;
  std::unique_ptr<detail::ShmEngine> engine_;
};

static_assert(Backend<Shm>);

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/comm/shm/shm-inl.hpp>
#endif
