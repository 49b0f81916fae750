/// @file
/// CPU ranks on several hosts: Gloo between hosts and shared memory inside each. On one host it is Shm.
/// Needs the accel::gloo target.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/comm/gloo/engine.hpp>
#include <accel/comm/shm/shm.hpp>

#include <cstddef>
#include <optional>

namespace accel {

class Gloo {
 public:
  using Device = Cpu;
  static constexpr bool checks_calls = true;
  static constexpr bool spans_hosts = true;

  static detail::Census census() { return Shm::census(); }

  Gloo(detail::Control& control, const GroupOptions& options)
      : control_(control),
        device_(with_defaults(options.cpu, control.world())),
        region_(control, region_bytes(control.world())),
        local_(control, region_.data(), device_.simd()) {
    if (control.world().local_size < control.world().size) hosts_.emplace(control, local_, device_.simd());
  }

  Gloo(const Gloo&) = delete;
  Gloo& operator=(const Gloo&) = delete;

  ~Gloo() {
    if (!hosts_ || !hosts_->mesh() || control_.failure() != nullptr || aborted_) return;
    control_.leave();  // First, so that a rank which still needs this one hears of it at once.
    hosts_->mesh()->linger();
  }

  [[nodiscard]] const Cpu& device() const noexcept { return device_; }

  void run(const detail::Collective& collective, Cpu::Stream& stream) {
    stream.run([this, collective] { hosts_ ? hosts_->run(collective) : local_.run(collective); });
  }

  // Every wait watches the job's first failure.
  void check() const noexcept {}
  void abort() noexcept { aborted_ = true; }

 private:
  /// Waiting for a network takes no core, so there the overlap is worth a thread.
  static CpuOptions with_defaults(CpuOptions options, const World& world) noexcept {
    options.communication_worker = options.communication_worker.value_or(world.local_size < world.size);
    return options;
  }

  static std::size_t region_bytes(const World& world) {
    detail::require(world.local_size <= detail::ShmEngine::max_ranks, "the gloo backend takes at most ",
                    detail::ShmEngine::max_ranks, " ranks on a host, not ", world.local_size, '.');
    return detail::Rounds::region_bytes(static_cast<std::size_t>(world.local_size));
  }

  detail::Control& control_;
  Cpu device_;
  detail::SharedRegion region_;
  detail::ShmEngine local_;
  std::optional<detail::GlooEngine> hosts_;
  bool aborted_ = false;
};

static_assert(Backend<Gloo>);

}  // namespace accel
