/// @file
/// The model's Storage on a group's device.
#pragma once

#include <accel/ddp.hpp>

#include <cstddef>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "model/storage.hpp"

namespace seq2seq {

template <class Backend>
class GroupStorage final : public Storage {
 public:
  /// `pass_flag` sets the size of a pass. It is named when a GPU's memory runs out.
  explicit GroupStorage(accel::ProcessGroup<Backend>& group, const char* pass_flag = "--micro-batch")
      : group_(group), pass_flag_(pass_flag), uploader_(group) {}

  void* allocate(std::size_t bytes) override try {
    return buffers_.emplace_back(group_.device(), bytes).data();
  } catch (const accel::DeviceError& error) {
    throw std::runtime_error(std::string(error.what()) + " The model needs less with a lower " + pass_flag_ +
                             " or --eval-batch, or in bf16.");
  }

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
  const char* pass_flag_;
  std::vector<accel::Buffer<std::byte, typename Backend::Device>> buffers_;
  accel::Uploader<Backend> uploader_;  // Destroyed first, as it waits for the stream.
};

}  // namespace seq2seq
