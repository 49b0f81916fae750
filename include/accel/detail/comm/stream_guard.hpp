/// @file
/// Keeps memory from being freed while a stream may still use it.
#pragma once

#include <accel/comm/process_group.hpp>

namespace accel::detail {

/// The last member of a class whose other members the streams use: it holds their destruction until that is safe.
template <Backend B>
class StreamGuard {
 public:
  explicit StreamGuard(ProcessGroup<B>& group) noexcept : group_(group) {}
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;
  ~StreamGuard() { group_.executor().streams().quiesce(); }

 private:
  ProcessGroup<B>& group_;
};

}  // namespace accel::detail
