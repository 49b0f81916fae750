/// @file
/// Some or all of a job's ranks, and the calls among them.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/comm/transfer.hpp>
#include <accel/core/view.hpp>
#include <accel/device/buffer.hpp>
#include <accel/job/exit_status.hpp>
#include <accel/job/world.hpp>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace accel {

namespace detail {

class Job;
template <Backend B>
class CollectiveExecutor;

}  // namespace detail

/// The ranks of a job, or some of them, and the calls by which they communicate. You get one from `launch`,
/// `launch_threads`, `join` or `split`. It cannot be copied or moved.
///
/// All ranks must make the same collective calls in the same order, each from one thread at a time. If their calls
/// differ, each gets a MismatchError that shows both. Ranks that get the same result get the same bits.
///
/// Most calls have two forms. The one without a stream takes host or device memory, runs after the work on `stream()`,
/// and returns when the result is there. The one with a stream, `on`, takes device memory and may return at once. Leave
/// that memory alone until the stream has finished the call.
template <Backend B>
class ProcessGroup {
  using Caller = detail::Caller;
  using Counts = std::span<const std::size_t>;
  using Operand = detail::Operand;
  using Operation = detail::Operation;
  using Where = detail::Where;

 public:
  using Device = typename B::Device;       ///< Cpu or Cuda.
  using Stream = typename Device::Stream;  ///< The device's queue of work.
  using Event = typename Device::Event;    ///< A point in a stream's work, which can be waited for.

  /// @cond
  /// `launch`, `launch_threads`, `join` and `split` make groups.
  ProcessGroup(std::shared_ptr<detail::Job> job, const GroupOptions& options);
  explicit ProcessGroup(std::shared_ptr<detail::CollectiveExecutor<B>> executor);
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup() = default;
  /// @endcond

  /// This rank's place in the group and on its host.
  [[nodiscard]] const World& world() const noexcept { return world_; }

  /// This rank's number in the group, from 0.
  [[nodiscard]] int rank() const noexcept { return world_.rank; }

  /// The number of ranks in the group.
  [[nodiscard]] int size() const noexcept { return world_.size; }

  /// Whether this is rank 0, which usually prints and writes files.
  [[nodiscard]] bool is_main() const noexcept { return rank() == 0; }

  /// The backend's name: "shm", "nccl" or "gloo".
  [[nodiscard]] static constexpr std::string_view backend_name() noexcept { return detail::backend_name<B>; }

  /// The backend that carries the group's calls.
  [[nodiscard]] B& backend() noexcept;

  /// The device that this rank computes on. Pass it to a Buffer to allocate there.
  [[nodiscard]] const Device& device() const noexcept;

  /// The stream that this rank computes on, in all of its groups. Put your kernels on it.
  [[nodiscard]] Stream& stream() noexcept;

  /// Computes on another stream from now on, such as one that the program already has.
  void set_stream(Stream stream);

  /// Makes the host wait for an event. It throws if the job fails, or if a rank does not come in time.
  void wait(const Event& event);

  /// Makes the host wait for all work that is on `stream` now. It throws as `wait` does.
  void synchronize(Stream& stream);

  /// Makes the host wait for all work on `stream()`, and for accel's own communication. It throws as `wait` does.
  void synchronize();

  /// Divides the ranks into smaller groups, and returns this rank's. Ranks that pass the same `colour` form a group,
  /// and are numbered in the order of `key` and then of their ranks here. This is a collective call, which waits for
  /// the device. A group's ranks should destroy it at about the same time.
  [[nodiscard]] ProcessGroup split(int colour, int key = 0, Caller caller = Where::current());

  /// Like `split`, with a group for the ranks of each host.
  [[nodiscard]] ProcessGroup split_by_host(Caller caller = Where::current());

  /// Allocates `count` zeroed items on which this group's collectives may be faster, provided that every rank passes
  /// them the same part of its buffer. This is a collective call, which waits for the device. Ranks may ask for
  /// different counts.
  template <class T>
  [[nodiscard]] Buffer<T, Device> make_buffer(std::size_t count, Caller caller = Where::current()) {
    return Buffer<T, Device>(allocate(detail::buffer_bytes(count, sizeof(T)), caller));
  }

  /// Returns a copy of `view` as a `std::vector`, once the work on `stream()` is done.
  template <View V>
  [[nodiscard]] auto to_host(const V& view) {
    std::vector<std::remove_const_t<detail::ItemOf<const V>>> copy(detail::span_of(view).size());
    this->copy(view, copy);
    return copy;
  }

  /// Copies between two views of the same size, in host or device memory. It runs after the work on `stream()`, and
  /// waits until the copy is done.
  template <View From, WritableView To>
    requires std::same_as<const detail::ItemOf<From>, const detail::ItemOf<To>>
  void copy(From&& from, To&& to) {
    detail::require(detail::span_of(from).size() == detail::span_of(to).size(), "copy was given ",
                    detail::span_of(from).size(), " items and room for ", detail::span_of(to).size(),
                    ". The sizes must be equal.");
    copy_memory(detail::operand(from), detail::operand(to));
  }

  /// Combines all ranks' `data` element by element, and replaces every rank's `data` with the result.
  template <WritableView V>
  void all_reduce(V&& data, ReduceOp op = ReduceOp::sum, Caller caller = Where::current()) {
    run_reduction({.operation = Operation::all_reduce, .op = op, .caller = caller}, data, data);
  }

  /// The same on a stream.
  template <WritableView V>
  void all_reduce(V&& data, ReduceOp op, Stream& on, Caller caller = Where::current()) {
    run_reduction({.operation = Operation::all_reduce, .op = op, .caller = caller}, data, data, on);
  }

  /// Combines all ranks' `send` element by element, and gives every rank the result in `receive`.
  template <View S, WritableView R>
  void all_reduce(S&& send, R&& receive, ReduceOp op = ReduceOp::sum, Caller caller = Where::current()) {
    run_reduction({.operation = Operation::all_reduce, .op = op, .caller = caller}, send, receive);
  }

  /// The same on a stream.
  template <View S, WritableView R>
  void all_reduce(S&& send, R&& receive, ReduceOp op, Stream& on, Caller caller = Where::current()) {
    run_reduction({.operation = Operation::all_reduce, .op = op, .caller = caller}, send, receive, on);
  }

  /// Combines one number from each rank, and returns the result on every rank.
  template <class T>
    requires Element<T> || std::is_arithmetic_v<T>
  [[nodiscard]] T all_reduce(T value, ReduceOp op = ReduceOp::sum, Caller caller = Where::current()) {
    all_reduce(std::span(&value, 1), op, caller);
    return value;
  }

  /// Whether `condition` is true on any rank. With `while (group.any(loader.has_next()))`, ranks whose loaders differ
  /// in length all make the same number of steps.
  [[nodiscard]] bool any(bool condition, Caller caller = Where::current()) {
    return all_reduce(static_cast<std::uint8_t>(condition), ReduceOp::max, caller) != 0;
  }

  /// Like `all_reduce`, but only the rank `root` gets the result. The other ranks' `data` stays as it is.
  template <WritableView V>
  void reduce(V&& data, ReduceOp op, int root, Caller caller = Where::current()) {
    run_reduction({.operation = Operation::reduce, .op = op, .root = root, .caller = caller}, data, data);
  }

  /// The same on a stream.
  template <WritableView V>
  void reduce(V&& data, ReduceOp op, int root, Stream& on, Caller caller = Where::current()) {
    run_reduction({.operation = Operation::reduce, .op = op, .root = root, .caller = caller}, data, data, on);
  }

  /// Combines all ranks' `send`, and gives each rank one part of the result. `send` has `size()` equal parts, and rank
  /// r receives part r. `receive` may be that part of `send` itself.
  template <View S, WritableView R>
  void reduce_scatter(S&& send, R&& receive, ReduceOp op = ReduceOp::sum, Caller caller = Where::current()) {
    run_reduction({.operation = Operation::reduce_scatter, .op = op, .caller = caller}, send, receive);
  }

  /// The same on a stream.
  template <View S, WritableView R>
  void reduce_scatter(S&& send, R&& receive, ReduceOp op, Stream& on, Caller caller = Where::current()) {
    run_reduction({.operation = Operation::reduce_scatter, .op = op, .caller = caller}, send, receive, on);
  }

  /// Copies the `data` of the rank `root` into every other rank's `data`.
  template <WritableView V>
  void broadcast(V&& data, int root = 0, Caller caller = Where::current()) {
    run({.operation = Operation::broadcast, .root = root, .caller = caller}, data, data);
  }

  /// The same on a stream.
  template <WritableView V>
  void broadcast(V&& data, int root, Stream& on, Caller caller = Where::current()) {
    run({.operation = Operation::broadcast, .root = root, .caller = caller}, data, data, on);
  }

  /// Gives every rank all ranks' `send`, one after another. `receive` has `size()` equal parts, and part r gets the
  /// `send` of rank r. `send` may be this rank's part of `receive` itself.
  template <View S, WritableView R>
  void all_gather(S&& send, R&& receive, Caller caller = Where::current()) {
    run({.operation = Operation::all_gather, .caller = caller}, send, receive);
  }

  /// The same on a stream.
  template <View S, WritableView R>
  void all_gather(S&& send, R&& receive, Stream& on, Caller caller = Where::current()) {
    run({.operation = Operation::all_gather, .caller = caller}, send, receive, on);
  }

  /// Gives each rank one part of the root's `send`, which has `size()` equal parts. Rank r receives part r. On the
  /// root, `receive` may be that part itself. The other ranks' `send` is not read, and may be empty.
  template <View S, WritableView R>
  void scatter(S&& send, R&& receive, int root = 0, Caller caller = Where::current()) {
    check_views<S, R, false>();
    exchange_equal_parts({.operation = Operation::scatter, .root = root, .caller = caller}, parts(send),
                         detail::operand(receive), nullptr);
  }

  /// The same on a stream.
  template <View S, WritableView R>
  void scatter(S&& send, R&& receive, int root, Stream& on, Caller caller = Where::current()) {
    check_views<S, R, true>();
    exchange_equal_parts({.operation = Operation::scatter, .root = root, .caller = caller}, parts(send),
                         detail::operand(receive), &on);
  }

  /// Sends a different part to each rank. Both views have `size()` equal parts, and part j of rank i's `send` becomes
  /// part i of rank j's `receive`.
  template <View S, WritableView R>
  void all_to_all(S&& send, R&& receive, Caller caller = Where::current()) {
    check_views<S, R, false>();
    exchange_equal_parts({.operation = Operation::all_to_all, .caller = caller}, parts(send), detail::operand(receive),
                         nullptr);
  }

  /// The same on a stream.
  template <View S, WritableView R>
  void all_to_all(S&& send, R&& receive, Stream& on, Caller caller = Where::current()) {
    check_views<S, R, true>();
    exchange_equal_parts({.operation = Operation::all_to_all, .caller = caller}, parts(send), detail::operand(receive),
                         &on);
  }

  /// The same with unequal parts: `send_counts[r]` items go to rank r, and `receive_counts[r]` come from it. To learn
  /// the latter, call `all_to_all(send_counts, receive_counts)` first.
  template <View S, WritableView R>
  void all_to_all(S&& send, Counts send_counts, R&& receive, Counts receive_counts, Caller caller = Where::current()) {
    check_views<S, R, false>();
    exchange_parts(parts(send, send_counts), parts(receive, receive_counts), nullptr, caller);
  }

  /// The same on a stream.
  template <View S, WritableView R>
  void all_to_all(S&& send, Counts send_counts, R&& receive, Counts receive_counts, Stream& on,
                  Caller caller = Where::current()) {
    check_views<S, R, true>();
    exchange_parts(parts(send, send_counts), parts(receive, receive_counts), &on, caller);
  }

  /// Runs several sends and receives at once, so that ranks can swap data without a deadlock. Only the ranks that the
  /// transfers name take part.
  ///
  /// The messages from one rank to another match in order, and a send and its receive need the same count and type. A
  /// send may wait for its receive, and a batch may wait until each of its peers has reached its first message.
  void send_receive(const std::vector<Transfer>& batch, Caller caller = Where::current()) {
    exchange(batch, nullptr, caller);
  }

  /// The same on a stream.
  void send_receive(const std::vector<Transfer>& batch, Stream& on, Caller caller = Where::current()) {
    exchange(batch, &on, caller);
  }

  /// Sends `data` to the rank `to`, and may wait until that rank receives it. To swap data, use `send_receive`.
  template <View V>
  void send(V&& data, int to, Caller caller = Where::current()) {
    exchange(std::array{Transfer::send(data, to)}, nullptr, caller);
  }

  /// The same on a stream.
  template <View V>
  void send(V&& data, int to, Stream& on, Caller caller = Where::current()) {
    check_views<V, V, true>();
    exchange(std::array{Transfer::send(data, to)}, &on, caller);
  }

  /// Fills `data` with the next message from the rank `from`, which must have the same count and type.
  template <WritableView V>
  void receive(V&& data, int from, Caller caller = Where::current()) {
    exchange(std::array{Transfer::receive(data, from)}, nullptr, caller);
  }

  /// The same on a stream.
  template <WritableView V>
  void receive(V&& data, int from, Stream& on, Caller caller = Where::current()) {
    check_views<V, V, true>();
    exchange(std::array{Transfer::receive(data, from)}, &on, caller);
  }

  /// Collects every rank's items, however many each has. It returns a `std::vector` that holds a `std::vector` for each
  /// rank. With a `root`, only that rank gets them, and the others get an empty result.
  template <View V>
  [[nodiscard]] auto gather(const V& mine, std::optional<int> root = {}, Caller caller = Where::current()) {
    if constexpr (detail::DeviceView<const V>) {
      return gather(to_host(mine), root, caller);
    } else {
      return gather_host(std::span<const detail::ItemOf<const V>>(mine), root, caller);
    }
  }

  /// Returns when every rank has come here and has finished the work on its `stream()`.
  void barrier(Caller caller = Where::current()) { run_barrier({.operation = Operation::barrier, .caller = caller}); }

  /// Runs `work` on rank 0 and then on the others, say to download a data set once. It may take longer than the
  /// timeout, and must make no collective call.
  template <std::invocable Work>
  void main_first(Work&& work, Caller caller = Where::current()) {
    for (const bool turn : {is_main(), !is_main()}) {
      if (turn) work();
      run_barrier({.operation = Operation::barrier, .no_timeout = true, .purpose = "main_first", .caller = caller});
    }
  }

  /// @cond
  /// For the rest of accel. Like everything that names `detail`, it is not public.
  [[nodiscard]] detail::CollectiveExecutor<B>& executor() const noexcept { return *executor_; }
  [[nodiscard]] const std::string& who() const noexcept;
  /// @endcond

 private:
  /// A view that is cut into a part for each rank.
  struct Divided {
    Operand whole;
    Counts counts;  ///< Empty for equal parts.
    std::size_t item_bytes;
  };

  template <class V>
  static Divided parts(V& view, Counts counts = {}) noexcept {
    return {detail::operand(view), counts, sizeof(detail::ItemOf<V>)};
  }

  /// An assertion, because a constraint would bury the cause among the overloads that do not fit.
  template <class S, class R, class... On>
  [[gnu::always_inline]] void run_reduction(const detail::Call& call, S& send, R& receive, On&... stream) {
    constexpr bool is_element = ElementView<S>;
    static_assert(is_element,
                  "only an accel::Element can be reduced: float, double, half, bfloat16, int32_t, int64_t, uint8_t, or "
                  "a type with ElementTraits");
    run(call, send, receive, stream...);
  }

  template <class Send, class Receive, bool OnStream>
  static constexpr void check_views() noexcept {
    using S = std::remove_reference_t<Send>;
    using R = std::remove_reference_t<Receive>;
    static_assert(std::same_as<const detail::ItemOf<S>, const detail::ItemOf<R>>, "send and receive differ in type");
    static_assert(Device::host_memory || detail::DeviceView<S> == detail::DeviceView<R>,
                  "send and receive must both be host memory or both be device memory");
    static_assert(Device::host_memory || detail::DeviceView<S> || !OnStream,
                  "a collective on a stream needs device memory: pass a DeviceSpan or a Buffer");
  }

  /// Inlined, so that the call is written once, in place. Copying it would add a fifth to the smallest allreduce.
  template <class S, class R, class... On>
  [[gnu::always_inline]] void run(const detail::Call& call, S& send, R& receive, On&... stream) {
    check_views<S, R, sizeof...(On) != 0>();
    detail::Collective collective{call};
    run_untyped(collective, detail::operand(send), detail::operand(receive), &stream...);
  }

  void run_barrier(const detail::Call& call) {
    detail::Collective collective{call};
    run_untyped(collective, {}, {});
  }

  // These block if they are given no stream.
  void run_untyped(detail::Collective& collective, const Operand& send, const Operand& receive, Stream* on = nullptr);
  void exchange_equal_parts(const detail::Call& call, const Divided& send, const Operand& receive, Stream* on);
  void exchange_parts(const Divided& send, const Divided& receive, Stream* on, const Caller& caller);
  void exchange(std::span<const Transfer> batch, Stream* on, const Caller& caller);

  detail::Allocation<Device> allocate(std::size_t bytes, const Caller& caller);
  void copy_memory(const Operand& from, const Operand& to);

  /// Goes in bounded pieces, so that one long list costs no rank `size()` times its length in memory.
  template <class T>
  std::vector<std::vector<T>> gather_host(std::span<const T> mine, std::optional<int> root, Caller caller) {
    // The root is part of the call, so that ranks must agree on it.
    const detail::Call call{
        .operation = Operation::all_gather, .root = root.value_or(0), .purpose = "gather", .caller = caller};
    const auto ranks = static_cast<std::size_t>(size());
    const std::array count{mine.size()};
    std::vector<std::size_t> counts(ranks);
    run(call, count, counts);

    std::vector<std::vector<T>> all(root.value_or(rank()) == rank() ? ranks : 0);
    for (std::size_t from = 0; from < all.size(); ++from) all[from].reserve(counts[from]);
    const std::size_t longest = *std::max_element(counts.begin(), counts.end());
    const std::size_t most = std::min(longest, detail::divide_up(std::size_t{4} << 20U, ranks * sizeof(T)));
    std::vector<T> pieces(ranks * most);
    const std::span<T> own(pieces.data() + static_cast<std::size_t>(rank()) * most, most);
    for (std::size_t at = 0; at < longest; at += most) {
      if (at < mine.size()) std::copy_n(mine.data() + at, std::min(most, mine.size() - at), own.data());
      run(call, own, pieces);
      for (std::size_t from = 0; from < all.size(); ++from) {
        const T* piece = pieces.data() + from * most;
        if (at < counts[from]) all[from].insert(all[from].end(), piece, piece + std::min(most, counts[from] - at));
      }
    }
    return all;
  }

  std::shared_ptr<detail::CollectiveExecutor<B>> executor_;  // Sub-groups share it, so any may go first.
  World world_;
};

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/comm/process_group-inl.hpp>
#endif
