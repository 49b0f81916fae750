/// @file
/// What a sweep asks of the library that it times. accel and its peers each implement this, so that all get the same
/// memory, timing loop and check.
#pragma once

#include "../common/internals.hpp"

#include <accel/device/buffer.hpp>
#include <accel/device/cpu/cpu.hpp>

#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

namespace bench {

using accel::DataType;
using accel::ReduceOp;

struct Request {
  Operation operation;
  DataType type;
  ReduceOp op;
  int root;
  std::size_t count;  ///< Of one rank's part for all_gather and reduce_scatter, else of the whole.
  std::byte* send = nullptr;
  std::byte* receive = nullptr;
};

class Caller {
 public:
  virtual ~Caller() = default;

  /// May return before the collective is done.
  virtual void start(const Request& request) = 0;
  virtual void wait() {}
};

/// Where a rank runs.
struct Place {
  int device;
  std::string bus;
  std::string name;
  int pid = 0;
  std::string host = {};
};

struct Site {
  int rank;
  int ranks;
  std::string library;
  bool gpus = false;
  std::vector<Place> places = {};
};

class Engine : public Caller {
 public:
  [[nodiscard]] virtual Site site() = 0;
  virtual void barrier() = 0;

  /// The sum, min or max of all ranks' values.
  virtual double combine(double value, ReduceOp op) = 0;

  virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) { return allocate_on(accel::Cpu(), bytes); }

  /// A collective call, for memory that the library allocates.
  virtual std::shared_ptr<std::byte> allocate_registered(std::size_t /*bytes*/) {
    throw accel::UsageError("this library has no buffers of its own. Leave -R out.");
  }

  virtual void upload(std::byte* to, const std::byte* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
  virtual void download(std::byte* to, const std::byte* from, std::size_t bytes) { std::memcpy(to, from, bytes); }

 protected:
  template <class Device>
  static std::shared_ptr<std::byte> allocate_on(const Device& device, std::size_t bytes) {
    return keep(accel::Buffer<std::byte, Device>(device, bytes));
  }

  template <class Device>
  static std::shared_ptr<std::byte> keep(accel::Buffer<std::byte, Device> memory) {
    const auto buffer = std::make_shared<accel::Buffer<std::byte, Device>>(std::move(memory));
    return {buffer, buffer->data()};
  }
};

/// Calls `visit` with a value of the C++ type that `type` stands for.
template <class Visitor>
void with_type(DataType type, const Visitor& visit) {
  switch (type) {
    case DataType::f32: return visit(float{});
    case DataType::f64: return visit(double{});
    case DataType::f16: return visit(accel::half{});
    case DataType::bf16: return visit(accel::bfloat16{});
    case DataType::i32: return visit(std::int32_t{});
    case DataType::i64: return visit(std::int64_t{});
    case DataType::u8: return visit(std::uint8_t{});
  }
}

}  // namespace bench
