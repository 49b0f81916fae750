/// @file
/// The model's memory and its traffic with the host, written once for every device.
#pragma once

#include <accel/device/buffer.hpp>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

namespace seq2seq {

class Storage {
 public:
  virtual ~Storage() = default;

  /// Zeroed device memory that lives as long as this object.
  virtual void* allocate(std::size_t bytes) = 0;
  /// Copies in stream order. `from` can be reused at once.
  virtual void upload(void* to, const void* from, std::size_t bytes) = 0;
  /// Copies in stream order, and waits.
  virtual void download(void* to, const void* from, std::size_t bytes) = 0;

  template <class T>
  T* allocate_array(int count) {
    return static_cast<T*>(allocate(static_cast<std::size_t>(count) * sizeof(T)));
  }
};

/// Copies pass through a ring of pinned segments. The host waits only on entering a segment, for work that is a whole
/// ring old: many steps, at a few hundred samples a step.
template <class Group>
class GroupStorage final : public Storage {
 public:
  explicit GroupStorage(Group& group) : group_(group), ring_(group.device(), segments * segment_bytes) {
    for (std::size_t i = 0; i < segments; ++i) passed_.push_back(group.device().make_event());
  }

  void* allocate(std::size_t bytes) override { return buffers_.emplace_back(group_.device(), bytes).data(); }

  void upload(void* to, const void* from, std::size_t bytes) override {
    for (std::size_t done = 0; done < bytes; done += segment_bytes) {
      const std::size_t size = std::min(bytes - done, segment_bytes);
      std::byte* staged = stage(size);
      std::memcpy(staged, static_cast<const std::byte*>(from) + done, size);
      group_.stream().copy(static_cast<std::byte*>(to) + done, staged, size);
    }
  }

  void download(void* to, const void* from, std::size_t bytes) override {
    for (std::size_t done = 0; done < bytes; done += segment_bytes) {
      const std::size_t size = std::min(bytes - done, segment_bytes);
      std::byte* staged = stage(size);
      group_.stream().copy(staged, static_cast<const std::byte*>(from) + done, size);
      group_.stream().record(passed_[segment_]);
      group_.wait(passed_[segment_]);
      std::memcpy(static_cast<std::byte*>(to) + done, staged, size);
    }
  }

 private:
  using Device = std::remove_cvref_t<decltype(std::declval<Group&>().device())>;
  static constexpr std::size_t segments = 4, segment_bytes = std::size_t{1} << 20U;

  std::byte* stage(std::size_t bytes) {
    if (used_ + bytes > segment_bytes) {
      group_.stream().record(passed_[segment_]);
      segment_ = (segment_ + 1) % segments;
      used_ = 0;
      group_.wait(passed_[segment_]);
    }
    return ring_.data() + segment_ * segment_bytes + std::exchange(used_, used_ + bytes);
  }

  Group& group_;
  std::vector<accel::Buffer<std::byte, Device>> buffers_;
  accel::PinnedBuffer<std::byte, Device> ring_;
  std::vector<typename Device::Event> passed_;
  std::size_t segment_ = 0, used_ = 0;
};

}  // namespace seq2seq
