/// @file
/// Collectives across hosts, in three stages: shared memory into each host's first rank, Gloo between those, and
/// shared memory out again. So a host sends the same bytes however many ranks it has. Data moves in pieces through one
/// fixed buffer. Each call first compares hashes between hosts, as Gloo aborts the process on unequal sizes.
#pragma once

#include <accel/core/half.hpp>
#include <accel/detail/comm/gloo/host_connections.hpp>
#include <accel/detail/comm/gloo/host_layout.hpp>
#include <accel/detail/comm/shm/engine.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

namespace accel::detail {

class HierarchicalCollectives {
 public:
  HierarchicalCollectives(GroupContext& group, ShmEngine& local, Simd simd)
      : group_(group),
        local_(local),
        simd_(simd),
        layout_(group),
        me_(layout_.of(group.world().rank)),
        hashes_(layout_.leaders.size()),
        buffer_(std::max(std::size_t{4} << 20U, 8 * hashes_.size() * layout_.widest)) {
    if (me_.local_rank == 0) {
      hosts_.emplace(group, layout_.leaders, static_cast<int>(me_.host));
    } else {
      group.all_gather_text({}, HostConnections::purpose);
    }
  }

  [[nodiscard]] const HostLayout& layout() const noexcept { return layout_; }

  void linger() noexcept {
    if (hosts_) hosts_->linger();
  }

  void run(const Collective& collective) {
    const Call& call = collective.call;
    const auto* send = static_cast<const std::byte*>(collective.send);
    auto* receive = static_cast<std::byte*>(collective.receive);
    agree(call);
    if (call.count == 0) return;
    if (!collective.ranges.empty()) return all_reduce(call, collective.ranges);
    const std::size_t bytes = call.count * size_of(call.type);
    switch (call.operation) {
      case Operation::reduce_scatter: return reduce_scatter(call, send, receive, bytes);
      case Operation::broadcast: return broadcast(call, send, receive, bytes);
      case Operation::all_gather: return all_gather(call, send, receive, bytes);
      default: return reduce(call, send, receive, bytes);
    }
  }

 private:
  /// Returns once every rank of the group has made this call.
  void agree(const Call& call) {
    local_.barrier(call);
    if (hosts_) {
      hashes_[me_.host] = call.hash;
      hosts_->all_gather(call, hashes_.data(), sizeof(std::uint64_t));
      if (std::any_of(hashes_.begin(), hashes_.end(), [&](std::uint64_t s) { return s != call.hash; })) {
        group_.report_mismatch(call);  // Every leader does, and the coordinator throws one error at all ranks.
      }
    }
    local_.barrier(call);
  }

  /// One stage within the host, on bytes.
  void move(Call call, Operation operation, const void* send, void* receive, std::size_t bytes, std::size_t root = 0) {
    call.operation = operation;
    call.type = DataType::u8;
    call.count = bytes;
    call.root = static_cast<int>(root);
    local_.run({call, send, receive});
  }

  /// How many bytes of elements one reduction takes. The upper half of the buffer is for them as floats.
  [[nodiscard]] std::size_t room() const noexcept { return buffer_.size() / 4 / 8 * 8; }

  /// Replaces the first `bytes` of the buffer with their reduction over all ranks.
  void reduce_buffer(const Call& call, std::size_t bytes) {
    const std::size_t count = bytes / size_of(call.type);
    if (call.op != ReduceOp::mean) {
      reduce_on_host(call, call.type, call.op, buffer_.data(), count);
      if (hosts_) hosts_->all_reduce(call, buffer_.data(), count, call.op, simd_);
    } else if (call.type == DataType::f16) {
      average<half, float>(call, count);
    } else if (call.type == DataType::bf16) {
      average<bfloat16, float>(call, count);
    } else {
      call.type == DataType::f32 ? average<float, float>(call, count) : average<double, double>(call, count);
    }
    move(call, Operation::broadcast, buffer_.data(), buffer_.data(), bytes);
  }

  void reduce_on_host(Call call, DataType type, ReduceOp op, void* data, std::size_t count) {
    call.operation = Operation::reduce;
    call.type = type;
    call.op = op;
    call.count = count;
    call.root = 0;
    local_.run({call, data, hosts_ ? data : nullptr});
  }

  /// 16-bit values are added in float within a host. Between hosts they travel and are added in 16 bits, scaled down by
  /// a power of two, which is exact, so that the sum cannot overflow.
  template <class T, class Sum>
  void average(const Call& call, std::size_t count) {
    auto* values = reinterpret_cast<T*>(buffer_.data());
    Sum scale = 1;
    if constexpr (sizeof(T) == 2) {
      auto* wide = reinterpret_cast<Sum*>(buffer_.data() + 2 * room());
      scale = static_cast<Sum>(std::bit_ceil(layout_.places.size()));
      for (std::size_t i = 0; i < count; ++i) wide[i] = static_cast<Sum>(values[i]) / scale;
      reduce_on_host(call, data_type<Sum>, ReduceOp::sum, wide, count);
      for (std::size_t i = 0; i < count && hosts_; ++i) values[i] = T(wide[i]);
    } else {
      reduce_on_host(call, call.type, ReduceOp::sum, values, count);
    }
    if (!hosts_) return;
    hosts_->all_reduce(call, buffer_.data(), count, ReduceOp::sum, simd_);
    const Sum divisor = static_cast<Sum>(layout_.places.size()) / scale;
    for (std::size_t i = 0; i < count; ++i) values[i] = T(static_cast<Sum>(values[i]) / divisor);
  }

  /// all_reduce, and reduce, where only the root has a `receive`.
  void reduce(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    for (std::size_t at = 0; at < bytes; at += room()) {
      const std::size_t piece = std::min(bytes - at, room());
      std::memcpy(buffer_.data(), send + at, piece);
      reduce_buffer(call, piece);
      if (receive != nullptr) std::memcpy(receive + at, buffer_.data(), piece);
    }
  }

  /// Packs the ranges, so that many small ones cost one trip over the network.
  void all_reduce(const Call& call, std::span<const Range> ranges) {
    struct Cursor {
      std::size_t range = 0;
      std::size_t offset = 0;
    };
    const auto copy_piece = [&](Cursor& at, bool packing) {
      std::size_t filled = 0;
      while (filled < room() && at.range < ranges.size()) {
        const std::size_t left = ranges[at.range].count * size_of(call.type) - at.offset;
        const std::size_t bytes = std::min(left, room() - filled);
        std::byte* user = static_cast<std::byte*>(ranges[at.range].data) + at.offset;
        std::byte* packed = buffer_.data() + filled;
        if (bytes != 0) std::memcpy(packing ? packed : user, packing ? user : packed, bytes);
        filled += bytes;
        at = bytes == left ? Cursor{at.range + 1, 0} : Cursor{at.range, at.offset + bytes};
      }
      return filled;
    };
    for (Cursor in, out; in.range < ranges.size(); copy_piece(out, false)) {
      if (const std::size_t bytes = copy_piece(in, true)) reduce_buffer(call, bytes);
    }
  }

  /// Gloo has none, so this costs what an all_reduce of the whole does.
  void reduce_scatter(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    const std::size_t ranks = layout_.places.size();
    const std::size_t most = room() / ranks / 8 * 8;
    for (std::size_t at = 0; at < bytes; at += most) {
      const std::size_t piece = std::min(bytes - at, most);
      for (std::size_t rank = 0; rank < ranks; ++rank)
        std::memcpy(&buffer_[rank * piece], send + rank * bytes + at, piece);
      reduce_buffer(call, ranks * piece);
      std::memcpy(receive + at, &buffer_[static_cast<std::size_t>(group_.world().rank) * piece], piece);
    }
  }

  void broadcast(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    const HostLayout::Place root = layout_.of(call.root);
    if (root.host == me_.host) move(call, Operation::broadcast, send, receive, bytes, root.local_rank);
    for (std::size_t at = 0; at < bytes && hosts_; at += buffer_.size()) {
      hosts_->broadcast(call, receive + at, std::min(bytes - at, buffer_.size()), static_cast<int>(root.host));
    }
    if (root.host != me_.host) move(call, Operation::broadcast, receive, receive, bytes);
  }

  /// Every host has as much room in the buffer as the widest needs.
  void all_gather(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    const std::size_t slots = layout_.leaders.size() * layout_.widest;
    for (std::size_t at = 0; at < bytes; at += buffer_.size() / slots) {
      const std::size_t piece = std::min(bytes - at, buffer_.size() / slots);
      const auto slot = [&](HostLayout::Place place) {
        return &buffer_[(place.host * layout_.widest + place.local_rank) * piece];
      };
      move(call, Operation::all_gather, send + at, slot({me_.host, 0}), piece);
      if (hosts_) hosts_->all_gather(call, buffer_.data(), layout_.widest * piece);
      move(call, Operation::broadcast, buffer_.data(), buffer_.data(), slots * piece);
      for (std::size_t rank = 0; rank < layout_.places.size(); ++rank) {
        std::memcpy(receive + rank * bytes + at, slot(layout_.places[rank]), piece);
      }
    }
  }

  GroupContext& group_;
  ShmEngine& local_;
  Simd simd_;
  HostLayout layout_;
  HostLayout::Place me_;
  std::vector<std::uint64_t> hashes_;
  std::vector<std::byte> buffer_;
  std::optional<HostConnections> hosts_;
};

}  // namespace accel::detail
