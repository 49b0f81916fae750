/// @file
/// CPU ranks on several hosts: Gloo between hosts and shared memory inside each. On one host it is Shm.
/// Needs the accel::gloo target.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/comm/shm/shm.hpp>
#include <accel/detail/comm/gloo/engine.hpp>

#include <cstddef>
#include <optional>

namespace accel {

class Gloo {
 public:
  using Device = Cpu;
  static constexpr bool checks_calls = true;
  static constexpr bool spans_hosts = true;

  static detail::DeviceInventory inventory() { return Shm::inventory(); }

  Gloo(detail::Job& job, const GroupOptions& options)
      : job_(job),
        device_(with_defaults(options.cpu, job.world())),
        region_(job, region_bytes(job.world())),
        local_(job, region_.data(), device_.simd()) {
    if (job.world().local_size < job.world().size) hosts_.emplace(job, local_, device_.simd());
  }

  Gloo(const Gloo&) = delete;
  Gloo& operator=(const Gloo&) = delete;

  ~Gloo() {
    if (!hosts_ || !hosts_->connections() || job_.failure() != nullptr || aborted_) return;
    job_.leave();  // First, so that a rank which still needs this one hears of it at once.
    hosts_->connections()->linger();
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

  detail::Job& job_;
  Cpu device_;
  detail::SharedRegion region_;
  detail::ShmEngine local_;
  std::optional<detail::GlooEngine> hosts_;
  bool aborted_ = false;
};

static_assert(Backend<Gloo>);

}  // namespace accel
