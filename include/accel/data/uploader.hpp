/// @file
/// Copies host memory to the device without waiting.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/device/buffer.hpp>

#include <concepts>
#include <cstddef>
#include <vector>

namespace accel {

/// Copies batches from the host to the device, in the order of the group's stream, without waiting for that stream. The
/// data passes through a ring of pinned memory, and the host waits only when that is nearly full. Use it from one
/// thread at a time.
template <Backend B>
class Uploader {
  using Device = typename B::Device;

 public:
  /// Allocates the ring. To keep the host from waiting, let `ring_bytes` hold the uploads of four steps. `group` must
  /// outlive the uploader.
  explicit Uploader(ProcessGroup<B>& group, std::size_t ring_bytes = std::size_t{4} << 20U);
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;
  ~Uploader();  ///< Waits for the group's streams.

  /// Queues a copy of `from` to the front of `to`. You may reuse `from` at once, but `to` must live until the stream
  /// has finished the copy.
  template <View From, WritableView To>
  void copy(From&& from, To&& to) {
    static_assert(std::same_as<const detail::ItemOf<From>, const detail::ItemOf<To>>, "from and to differ in type");
    static_assert(!detail::DeviceView<From>, "an upload is from host memory");
    static_assert(Device::host_memory || detail::DeviceView<To>, "an upload is to a DeviceSpan or a Buffer");
    const auto source = detail::span_of(from);
    const auto target = detail::span_of(to);
    detail::require(source.size() <= target.size(), "an Uploader was given ", source.size(), " items and room for ",
                    target.size(), ". Make the device's buffer larger.");
    copy_bytes(target.data(), source.data(), source.size_bytes());
  }

 private:
  static constexpr std::size_t segments = 8;
  static constexpr std::size_t alignment = 16;

  [[nodiscard]] bool needs_ring() noexcept;
  void copy_bytes(void* to, const void* from, std::size_t bytes);

  ProcessGroup<B>& group_;
  std::size_t segment_bytes_;
  PinnedBuffer<std::byte, Device> ring_;
  std::vector<typename Device::Event> passed_;  // By segment: the stream has read it.
  std::size_t segment_ = 0;
  std::size_t used_ = 0;
};

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/data/uploader-inl.hpp>
#endif
