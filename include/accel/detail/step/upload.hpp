/// @file
/// Puts a table of the host into device memory, at set-up.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/device/buffer.hpp>

#include <vector>

namespace accel::detail {

template <class B, class T>
Buffer<T, typename B::Device> upload(ProcessGroup<B>& group, const std::vector<T>& values) {
  Buffer<T, typename B::Device> buffer(group.device(), values.size());
  group.copy(values, buffer);
  return buffer;
}

}  // namespace accel::detail
