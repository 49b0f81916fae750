/// @file
/// The bodies of Uploader.
#pragma once

#include <accel/data/uploader.hpp>
#include <accel/detail/comm/executor.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace accel {

template <Backend B>
Uploader<B>::Uploader(ProcessGroup<B>& group, std::size_t ring_bytes)
    : group_(group),
      segment_bytes_(detail::round_up(detail::divide_up(ring_bytes, segments), alignment)),
      ring_(group.device(), 0) {
  detail::require(ring_bytes > 0 && ring_bytes <= PTRDIFF_MAX, "an Uploader cannot have a ring of ", ring_bytes,
                  " bytes. Give it room for the uploads of a few steps.");
  if (needs_ring()) ring_ = {group.device(), segments * segment_bytes_};
  for (std::size_t i = 0; i < segments; ++i) passed_.push_back(group.device().make_event());
}

template <Backend B>
Uploader<B>::~Uploader() {
  if (ring_.size() > 0) group_.executor().streams().quiesce();
}

template <Backend B>
bool Uploader<B>::needs_ring() noexcept {
  if constexpr (Device::host_memory) {
    return !group_.stream().is_inline();
  } else {
    return true;
  }
}

template <Backend B>
void Uploader<B>::copy_bytes(void* to, const void* from, std::size_t bytes) {
  auto& stream = group_.stream();
  if (!needs_ring()) return stream.copy(to, from, bytes);
  group_.executor().streams().refuse_capture(stream, "an Uploader's copy");
  if (ring_.size() == 0) ring_ = {group_.device(), segments * segment_bytes_};  // The group has a new stream.
  for (std::size_t done = 0; done < bytes;) {
    if (used_ == segment_bytes_) {
      const std::size_t next = (segment_ + 1) % segments;
      stream.record(passed_[segment_]);
      group_.wait(passed_[next]);
      segment_ = next;
      used_ = 0;
    }
    const std::size_t size = std::min(bytes - done, segment_bytes_ - used_);
    std::byte* const staged = ring_.data() + segment_ * segment_bytes_ + used_;
    std::memcpy(staged, static_cast<const std::byte*>(from) + done, size);
    stream.copy(static_cast<std::byte*>(to) + done, staged, size);
    used_ += detail::round_up(size, alignment);
    done += size;
  }
}

}  // namespace accel
