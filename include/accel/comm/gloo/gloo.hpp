/// @file
/// CPU ranks on several hosts: Gloo between hosts and shared memory inside each. On one host it is Shm.
/// Needs the accel::gloo target.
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

class Gloo {
 public:
  using Device = Cpu;
  static constexpr bool checks_calls = true;
  static constexpr bool spans_hosts = true;

  static detail::DeviceInventory inventory();

  Gloo(detail::GroupContext& group, const GroupOptions& options);
  Gloo(const Gloo&) = delete;
  Gloo& operator=(const Gloo&) = delete;
  ~Gloo();

  [[nodiscard]] const Cpu& device() const noexcept { return device_; }

  void run(const detail::Collective& collective, Cpu::Stream& stream);
  void exchange(std::span<const detail::PeerTransfer> transfers, Cpu::Stream& stream);
  [[nodiscard]] std::shared_ptr<void> allocate(std::size_t bytes, std::size_t most);

  void check() const noexcept {}  // Every wait watches the job's first failure.
  void abort() noexcept;

 private:
  Cpu device_;
  std::unique_ptr<detail::GlooEngine> engine_;
};

static_assert(Backend<Gloo>);

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/comm/gloo/gloo-inl.hpp>
#endif
