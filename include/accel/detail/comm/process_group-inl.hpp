/// @file
/// The bodies of ProcessGroup.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/detail/base/sort.hpp>
#include <accel/detail/comm/arguments.hpp>
#include <accel/detail/comm/executor.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace accel {

template <Backend B>
ProcessGroup<B>::ProcessGroup(std::shared_ptr<detail::Job> job, const GroupOptions& options)
    : ProcessGroup(std::make_shared<detail::CollectiveExecutor<B>>(std::move(job), options)) {}

template <Backend B>
ProcessGroup<B>::ProcessGroup(std::shared_ptr<detail::CollectiveExecutor<B>> executor)
    : executor_(std::move(executor)), world_(executor_->context().world()) {}

template <Backend B>
const std::string& ProcessGroup<B>::who() const noexcept {
  return executor_->context().who();
}

template <Backend B>
B& ProcessGroup<B>::backend() noexcept {
  return executor_->backend();
}

template <Backend B>
auto ProcessGroup<B>::device() const noexcept -> const Device& {
  return executor_->backend().device();
}

template <Backend B>
auto ProcessGroup<B>::stream() noexcept -> Stream& {
  return executor_->streams().compute();
}

template <Backend B>
void ProcessGroup<B>::set_stream(Stream stream) {
  executor_->streams().set_compute(std::move(stream));
}

template <Backend B>
void ProcessGroup<B>::wait(const Event& event) {
  executor_->streams().wait(event);
}

template <Backend B>
void ProcessGroup<B>::synchronize(Stream& stream) {
  executor_->streams().synchronize(stream);
}

template <Backend B>
void ProcessGroup<B>::synchronize() {
  executor_->streams().synchronize();
}

template <Backend B>
ProcessGroup<B> ProcessGroup<B>::split(int colour, int key, Caller caller) {
  const detail::GroupContext& context = executor_->context();
  std::vector<std::array<int, 3>> all(static_cast<std::size_t>(size()));
  const std::array<std::array<int, 3>, 1> mine{{{colour, key, rank()}}};
  run({.operation = Operation::all_gather, .purpose = "split", .caller = caller}, mine, all);
  synchronize();  // NCCL must not set up a communicator while another has work in flight.

  detail::sort(all);
  std::vector<int> ranks;
  for (const auto& [their_colour, their_key, their_rank] : all) {
    if (their_colour == colour) ranks.push_back(context.job_rank(their_rank));
  }
  const std::uint64_t id = detail::mix(context.position().hash, static_cast<std::uint64_t>(colour));
  return ProcessGroup(std::make_shared<detail::CollectiveExecutor<B>>(executor_, id, std::move(ranks)));
}

template <Backend B>
ProcessGroup<B> ProcessGroup<B>::split_by_host(Caller caller) {
  return split(executor_->context().first_on_host(), 0, caller);
}

template <Backend B>
auto ProcessGroup<B>::allocate(std::size_t bytes, const Caller& caller) -> detail::Allocation<Device> {
  std::array most{static_cast<std::int64_t>(bytes)};
  run({.operation = Operation::all_reduce, .op = ReduceOp::max, .purpose = "a buffer", .caller = caller}, most, most);
  if constexpr (requires { backend().allocate(bytes, bytes); }) {
    return {device(), bytes, Memory::device, backend().allocate(bytes, static_cast<std::size_t>(most[0]))};
  } else {
    return {device(), bytes, Memory::device};
  }
}

template <Backend B>
void ProcessGroup<B>::copy_memory(const Operand& from, const Operand& to) {
  if (from.on_host && to.on_host) {
    synchronize(stream());
    if (from.count != 0) std::memmove(to.data, from.data, from.bytes());
  } else if (from.on_host || to.on_host) {
    executor_->streams().transfer(to.data, from.data, from.bytes(), to.on_host);
  } else {
    stream().copy(to.data, from.data, from.bytes());
    synchronize(stream());
  }
}

template <Backend B>
void ProcessGroup<B>::run_untyped(detail::Collective& collective, const Operand& send, const Operand& receive,
                                  Stream* on) {
  detail::bind_operands(executor_->context(), collective, send, receive);
  on != nullptr ? executor_->enqueue(collective, *on) : executor_->complete(collective, send.on_host);
}

template <Backend B>
void ProcessGroup<B>::exchange_equal_parts(const detail::Call& given, const Divided& to_send, const Operand& receive,
                                           Stream* on) {
  const Operand& send = to_send.whole;
  const std::size_t items = send.bytes() / to_send.item_bytes;
  if (given.operation == Operation::all_to_all && items % static_cast<std::size_t>(size()) != 0) {
    detail::refuse(executor_->context(), given, "cannot cut ", items, " items into ", size(),
                   " equal parts. Pass counts.");
  }
  detail::Collective collective{given};
  detail::bind_operands(executor_->context(), collective, send, receive);
  detail::Call& call = collective.call;
  call.staged = send.on_host && !Device::host_memory;
  const bool scatters = call.operation == Operation::scatter;
  const detail::CallGuard alone = executor_->guard(call);
  auto& batch = executor_->new_batch();
  const auto part = [&](const Operand& whole, int index) {
    return (AnyPointer(whole.data, call.type) + static_cast<std::size_t>(index) * call.count).address;
  };
  const auto add = [&](void* data, int peer, bool receives) {
    batch.push_back(detail::make_transfer({data, call.count, call.type, send.on_host}, peer, receives, call.caller));
  };
  const bool sends = !scatters || call.root == rank();
  const bool in_place = scatters && sends && part(send, rank()) == receive.data;
  for (int peer = 0; peer < size() && sends; ++peer) {
    if (!in_place || peer != rank()) add(part(send, peer), peer, false);
    if (!scatters) add(part(receive, peer), peer, true);
  }
  if (scatters && !in_place) add(receive.data, call.root, true);
  detail::check_batch(executor_->context(), call, batch);
  executor_->exchange(call, on);
}

template <Backend B>
void ProcessGroup<B>::exchange_parts(const Divided& send, const Divided& receive, Stream* on, const Caller& caller) {
  const detail::GroupContext& context = executor_->context();
  const detail::Call call{.operation = Operation::all_to_all,
                          .type = send.whole.type,
                          .staged = send.whole.on_host && !Device::host_memory,
                          .uneven = true,
                          .caller = caller};
  const detail::CallGuard alone = executor_->guard(call);
  auto& batch = executor_->new_batch();
  for (const bool receives : {false, true}) {
    const auto& [whole, counts, item_bytes] = receives ? receive : send;
    const char* const name = receives ? "receive" : "send";
    if (counts.size() != static_cast<std::size_t>(size())) {
      detail::refuse(context, call, "has ", counts.size(), ' ', name, " counts for ", size(),
                     " ranks. Give one for each.");
    }
    const std::size_t width = item_bytes / size_of(whole.type);
    const std::size_t items = whole.count / width;
    std::size_t at = 0;
    for (int peer = 0; peer < size() && at <= items; ++peer) {
      const std::size_t count = std::min(counts[static_cast<std::size_t>(peer)], items + 1);
      void* part = (AnyPointer(whole.data, whole.type) + at * width).address;
      batch.push_back(detail::make_transfer({part, count * width, whole.type, whole.on_host}, peer, receives, caller,
                                            "all_to_all"));
      at += count;
    }
    if (at != items) {
      detail::refuse(context, call, "has ", name, " counts that add up to ", at < items ? "less" : "more", " than the ",
                     items, " items of ", name, '.');
    }
  }
  detail::check_batch(context, call, batch);
  executor_->exchange(call, on);
}

template <Backend B>
void ProcessGroup<B>::exchange(std::span<const Transfer> transfers, Stream* on, const Caller& caller) {
  const detail::Call call{.operation = Operation::send, .caller = caller};
  const detail::CallGuard alone = executor_->guard(call);
  auto& batch = executor_->new_batch();
  for (const Transfer& one : transfers) {
    batch.push_back(detail::make_transfer(one.operand_, one.peer_, one.receives_, caller));
    if (Device::host_memory || on == nullptr || !one.operand_.on_host) continue;
    detail::refuse(executor_->context(), batch.back().call,
                   "is on a stream, and needs device memory. Pass a DeviceSpan or a Buffer.");
  }
  detail::check_batch(executor_->context(), call, batch);
  executor_->exchange(call, on);
}

}  // namespace accel
