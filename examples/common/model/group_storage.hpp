/// @file
/// The model's Storage on a group's device.
#pragma once

#include <accel/ddp.hpp>

#include <cstddef>
#include <span>
#include <vector>

#include "model/storage.hpp"

namespace seq2seq {

template <class Backend>
class GroupStorage final : public Storage {
 public:
  explicit GroupStorage(accel::ProcessGroup<Backend>& group) : group_(group), uploader_(group) {}

  void* allocate(std::size_t bytes) override { return buffers_.emplace_back(group_.device(), bytes).data(); }

  void upload(void* to, const void* from, std::size_t bytes) override {
    uploader_.copy(std::span(static_cast<const std::byte*>(from), bytes),
                   accel::DeviceSpan(static_cast<std::byte*>(to), bytes));
  }

  void download(void* to, const void* from, std::size_t bytes) override {
    group_.copy(accel::DeviceSpan(static_cast<const std::byte*>(from), bytes),
                std::span(static_cast<std::byte*>(to), bytes));
  }

 private:
  accel::ProcessGroup<Backend>& group_;
  std::vector<accel::Buffer<std::byte, typename Backend::Device>> buffers_;
  accel::Uploader<Backend> uploader_;  // Destroyed first, as it waits for the stream.
};

}  // namespace seq2seq
