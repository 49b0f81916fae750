/// @file
/// The model's memory and its traffic with the host.
#pragma once

#include <cstddef>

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

}  // namespace seq2seq
