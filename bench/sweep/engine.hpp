/// @file
/// What a sweep asks of the library that it times. accel and its peers each implement this, so that all get the same
/// memory, timing loop and check.
#pragma once

#include "../common/host.hpp"
#include "../common/internals.hpp"
#include "collectives.hpp"

#include <accel/core/reduce_op.hpp>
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
  Collective collective;
  DataType type;
  ReduceOp op;
  int root;
  std::size_t count;  ///< Of one rank's part where a buffer has parts, else of the whole.
  std::byte* send = nullptr;
  std::byte* receive = nullptr;
};

/// Calls `post(data, peer, receives)` for each of a rank's messages, in a collective that is made of them.
template <class Post>
void for_each_message(const Request& r, int rank, int ranks, const Post& post) {
  const auto part = [&](std::byte* whole, int peer) {
    return whole + static_cast<std::size_t>(peer) * r.count * size_of(r.type);
  };
  if (r.collective == Collective::sendrecv) {
    post(r.send, (rank + 1) % ranks, false);
    return post(r.receive, (rank + ranks - 1) % ranks, true);
  }
  const CollectiveTraits& traits = traits_of(r.collective);
  for (int peer = 0; peer < ranks; ++peer) {
    std::byte* const send = traits.sends_parts ? part(r.send, peer) : r.send;
    std::byte* const receive = traits.receives_parts ? part(r.receive, peer) : r.receive;
    if (peer == rank && send == receive) continue;
    const auto goes = [&](int from, int to) { return !traits.has_root || (traits.sends_parts ? from : to) == r.root; };
    if (goes(rank, peer)) post(send, peer, false);
    if (goes(peer, rank)) post(receive, peer, true);
  }
}

class Caller {
 public:
  virtual ~Caller() = default;

  /// May return before the collective is done.
  virtual void start(const Request& request) = 0;
  virtual void wait() {}

  /// The calls between these two may be launched together.
  virtual void begin_group() {}
  virtual void end_group() {}
};

/// Where a rank runs.
struct Place {
  int device;
  std::string bus;
  std::string name;
  int pid = 0;
  std::string host = {};
  int group = 0;
};

struct Site {
  int rank;  ///< In the group that runs the collective, which may be a part of the job.
  int ranks;
  std::string library;
  bool gpus = false;
  bool prints = true;
  int nccl_version = 0;
  std::vector<Place> places = {};  ///< Of the whole job.
};

/// In bytes.
struct MemoryUse {
  double used;
  double free;
};

class Engine : public Caller {
 public:
  [[nodiscard]] virtual Site site() = 0;
  virtual void barrier() = 0;

  /// The sum, min or max of the values of all of the job's ranks.
  virtual double combine(double value, ReduceOp op) = 0;

  /// The rank that prints gets every rank's list. They are equally long.
  virtual std::vector<std::vector<double>> gather(const std::vector<double>& mine) = 0;

  virtual MemoryUse memory() { return {resident_megabytes("Pss:") * 1e6, available_megabytes() * 1e6}; }

  /// A mark is the time at which the calls before it were done. `marks` gives them in seconds, after a wait.
  virtual void begin_marks(std::size_t most) {
    marks_.clear();
    marks_.reserve(most);
  }
  virtual void mark() { marks_.push_back(now()); }
  virtual std::vector<double> marks() { return marks_; }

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

 private:
  std::vector<double> marks_;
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
