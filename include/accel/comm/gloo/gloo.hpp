/// @file
/// The backend for CPUs on several hosts. On one host it works as Shm does.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/comm/shm/shm.hpp>

#include <cstddef>
#include <memory>
#include <span>

namespace accel {

namespace detail {
class GlooEngine;
}  // namespace detail

/// The backend for CPU ranks on several hosts. It uses the Gloo library between hosts, and shared memory within each.
/// It needs the CMake target `accel::gloo`.
class Gloo {
 public:
  using Device = Cpu;  ///< Its ranks compute on the CPU.
  /// @cond
  static constexpr bool checks_calls = true;
  static constexpr bool spans_hosts = true;

  static detail::DeviceInventory inventory();

  Gloo(detail::GroupContext& group, const GroupOptions& options);
  Gloo(const Gloo&) = delete;
  Gloo& operator=(const Gloo&) = delete;
  ~Gloo();
  /// @endcond

  /// The device that this rank computes on.
  [[nodiscard]] const Cpu& device() const noexcept { return device_; }

  /// @cond
  void run(const detail::Collective& collective, Cpu::Stream& stream);
  void exchange(std::span<const detail::PeerTransfer> transfers, Cpu::Stream& stream);
  [[nodiscard]] std::shared_ptr<void> allocate(std::size_t bytes, std::size_t most);

  void check() const noexcept {}  // Every wait watches the job's first failure.
  void abort() noexcept;
  /// @endcond

 private:
  Cpu device_;
  std::unique_ptr<detail::GlooEngine> engine_;
};

static_assert(Backend<Gloo>);

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/comm/gloo/gloo-inl.hpp>
#endif
