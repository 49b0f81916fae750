/// @file
/// Checks a call's arguments before it is numbered, so that a refusal leaves the group usable.
#pragma once

#include <accel/comm/transfer.hpp>
#include <accel/detail/comm/collective.hpp>
#include <accel/detail/control/group_context.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace accel::detail {

template <class... Parts>
[[noreturn, gnu::always_inline]] inline void refuse(const GroupContext& group, const Call& call,
                                                    const Parts&... parts) {
  throw_usage_error({group.who(), ": ", name_of(call.operation), " at ", call.caller.where, ' ', parts...});
}

inline bool overlap(const void* first, std::size_t first_bytes, const void* second, std::size_t second_bytes) noexcept {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(second) - reinterpret_cast<std::uintptr_t>(first);
  return first_bytes != 0 && second_bytes != 0 && (offset < first_bytes || 0 - offset < second_bytes);
}

inline void check_pointer(const GroupContext& group, const Call& call, const Operand& operand) {
  if (operand.count == 0 || operand.data != nullptr) return;
  refuse(group, call, "was given a null pointer for ", operand.count, " elements.");
}

[[gnu::noinline]] inline void check_operands(const GroupContext& group, Collective& collective, const Operand& send,
                                             const Operand& receive) {
  const World& world = group.world();
  Call& call = collective.call;
  const Operation operation = call.operation;
  const auto ranks = static_cast<std::size_t>(world.size);
  const bool scatters = operation == Operation::reduce_scatter || operation == Operation::scatter;
  const Operand& part = scatters ? receive : send;
  const Operand& whole = scatters ? send : receive;
  const std::size_t parts = scatters || operation == Operation::all_gather ? ranks : 1;
  call.count = part.count;
  if (call.root < 0 || call.root >= world.size)
    refuse(group, call, "has root ", call.root, ". Pass 0 to ", ranks - 1, '.');
  check_pointer(group, call, part);
  if (operation == Operation::scatter && call.root != world.rank) return;
  if (whole.count != parts * part.count) {
    refuse(group, call, "sends ", send.count, " elements and has room to receive ", receive.count, ". Make ",
           scatters ? "send" : "receive", " hold ", parts * part.count, '.');
  }
  if (call.op == ReduceOp::mean && is_integer(call.type)) {
    refuse(group, call, "asks for the mean of ", accel::name_of(call.type),
           ", which would be rounded. Sum, and divide in double.");
  }
  check_pointer(group, call, whole);
  const std::size_t own = parts == 1 ? 0 : static_cast<std::size_t>(world.rank) * part.bytes();
  const bool in_place = part.data == static_cast<std::byte*>(whole.data) + own;
  if (operation == Operation::all_to_all) {
    call.count /= ranks;
  } else if (!in_place && overlap(whole.data, whole.bytes(), part.data, part.bytes())) {
    refuse(group, call,
           "has send and receive overlapping. Keep them apart, or pass this rank's own part to work in place.");
  }
  if (operation == Operation::reduce && call.root != world.rank) collective.receive = nullptr;
}

/// Checks the memory of a collective with equal parts, or with none, and enters it.
inline void bind_operands(const GroupContext& group, Collective& collective, const Operand& send,
                          const Operand& receive) {
  Call& call = collective.call;
  collective.send = send.data;
  collective.receive = receive.data;
  call.type = send.type;
  call.count = send.count;
  // Nothing can be wrong with the commonest call, and the checks would show in its time.
  const bool in_place = send.data == receive.data && send.count == receive.count && send.data != nullptr;
  if (in_place && call.operation == Operation::all_reduce && call.op != ReduceOp::mean) return;
  check_operands(group, collective, send, receive);
}

inline PeerTransfer make_transfer(const Operand& memory, int peer, bool receives, const Caller& caller,
                                  const char* purpose = nullptr) {
  const Call call{.operation = receives ? Operation::receive : Operation::send,
                  .type = memory.type,
                  .count = memory.count,
                  .purpose = purpose,
                  .caller = caller};
  return {call, peer, receives, static_cast<std::byte*>(memory.data), memory.bytes(), memory.on_host};
}

/// Nothing may be received where something else is sent from or received, and a rank's messages to itself must match.
inline void check_batch(const GroupContext& group, const Call& call, std::span<const PeerTransfer> batch) {
  const int me = group.world().rank;
  std::array<std::vector<const Call*>, 2> own;
  std::vector<const PeerTransfer*> by_address;
  for (const PeerTransfer& one : batch) {
    if (one.peer < 0 || one.peer >= group.world().size) {
      refuse(group, one.call, "names rank ", one.peer, ". Pass 0 to ", group.world().size - 1, '.');
    }
    check_pointer(group, one.call, {one.data, one.call.count});
    if (one.peer == me) own[one.receives ? 1 : 0].push_back(&one.call);
    if (one.bytes != 0 && batch.size() > 1) by_address.push_back(&one);
  }
  const auto match = [](const Call* send, const Call* receive) { return send->signature() == receive->signature(); };
  if (!std::equal(own[0].begin(), own[0].end(), own[1].begin(), own[1].end(), match)) {
    refuse(group, call,
           "does not receive from this rank what it sends to it. Give both in one call, with equal counts and types.");
  }
  std::sort(by_address.begin(), by_address.end(), [](auto* a, auto* b) { return std::less{}(a->data, b->data); });
  std::array<std::uintptr_t, 2> ends{};  // Of all so far, and of the receives among them.
  for (const PeerTransfer* one : by_address) {
    const auto start = reinterpret_cast<std::uintptr_t>(one->data);
    if (start < ends[one->receives ? 0 : 1])
      refuse(group, call, "receives into memory that it also sends from or receives into. Keep them apart.");
    ends[0] = std::max(ends[0], start + one->bytes);
    if (one->receives) ends[1] = start + one->bytes;
  }
}

}  // namespace accel::detail
