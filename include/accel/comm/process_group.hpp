/// @file
/// A job's ranks, and the collectives among them.
///
/// All ranks make the same calls in the same order, from one thread at a time; if they do not, each gets a
/// MismatchError that shows both calls. All ranks end with the same bits. A call without a stream runs after the work
/// on `stream()`, takes host or device memory, and returns with the result. A call with a stream takes device memory,
/// may return at once, and owns that memory until the stream has passed it.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/core/view.hpp>
#include <accel/detail/comm/executor.hpp>
#include <accel/job/world.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace accel {

template <Backend B>
class ProcessGroup {
  using Where = detail::Where;
  using Operation = detail::Operation;

 public:
  using Device = typename B::Device;
  using Stream = typename Device::Stream;
  using Event = typename Device::Event;

  /// `launch`, `launch_threads` and `join` make groups.
  template <class... BackendArguments>
  ProcessGroup(std::shared_ptr<detail::Job> job, const GroupOptions& options, BackendArguments&&... arguments)
      : executor_(std::move(job), options, std::forward<BackendArguments>(arguments)...) {}

  [[nodiscard]] const World& world() const noexcept { return executor_.job().world(); }
  [[nodiscard]] int rank() const noexcept { return world().rank; }
  [[nodiscard]] int size() const noexcept { return world().size; }
  [[nodiscard]] bool is_main() const noexcept { return rank() == 0; }
  [[nodiscard]] static constexpr std::string_view backend_name() noexcept { return detail::backend_name<B>; }
  [[nodiscard]] B& backend() noexcept { return executor_.backend(); }
  [[nodiscard]] const Device& device() const noexcept { return executor_.device(); }

  /// The stream that this rank computes on.
  [[nodiscard]] Stream& stream() noexcept { return executor_.compute(); }

  /// Computes on another stream from now on, such as one that the program already has.
  void set_stream(Stream stream) { executor_.set_compute(std::move(stream)); }

  /// These wait on the host, and throw if the job fails or a rank does not come in time.
  void wait(const Event& event) { executor_.wait(event); }
  void synchronize(Stream& stream) { executor_.synchronize(stream); }
  void synchronize() { executor_.synchronize(); }

  /// Copies after the work on `stream()`, and waits.
  template <View V>
  [[nodiscard]] auto to_host(const V& view) {
    std::vector<std::remove_const_t<detail::ItemOf<const V>>> copy(detail::span_of(view).size());
    this->copy(view, copy);
    return copy;
  }

  /// Copies between any two views of one size, after the work on `stream()`, and waits.
  template <View From, WritableView To>
    requires std::same_as<const detail::ItemOf<From>, const detail::ItemOf<To>>
  void copy(From&& from, To&& to) {
    const Operand source = operand(from);
    const Operand target = operand(to);
    detail::require(source.count == target.count, "copy was given ", detail::span_of(from).size(),
                    " items and room for ", detail::span_of(to).size(), ". The sizes must be equal.");
    const std::size_t bytes = source.count * size_of(source.type);
    if (source.on_host && target.on_host) {
      synchronize(stream());
      if (bytes != 0) std::memmove(target.data, source.data, bytes);
    } else if (source.on_host || target.on_host) {
      executor_.transfer(target.data, source.data, bytes, target.on_host);
    } else {
      stream().copy(target.data, source.data, bytes);
      synchronize(stream());
    }
  }

  /// Every rank gets the reduction of all ranks' `data`, in place.
  template <WritableView V>
  void all_reduce(V&& data, ReduceOp op = ReduceOp::sum, Where where = Where::current()) {
    run_reduction({.operation = Operation::all_reduce, .op = op, .where = where}, data, data);
  }
  template <WritableView V>
  void all_reduce(V&& data, ReduceOp op, Stream& on, Where where = Where::current()) {
    run_reduction({.operation = Operation::all_reduce, .op = op, .where = where}, data, data, on);
  }

  /// The same from `send` into `receive`.
  template <View S, WritableView R>
  void all_reduce(S&& send, R&& receive, ReduceOp op = ReduceOp::sum, Where where = Where::current()) {
    run_reduction({.operation = Operation::all_reduce, .op = op, .where = where}, send, receive);
  }
  template <View S, WritableView R>
  void all_reduce(S&& send, R&& receive, ReduceOp op, Stream& on, Where where = Where::current()) {
    run_reduction({.operation = Operation::all_reduce, .op = op, .where = where}, send, receive, on);
  }

  /// The same for one value.
  template <class T>
    requires Element<T> || std::is_arithmetic_v<T>
  [[nodiscard]] T all_reduce(T value, ReduceOp op = ReduceOp::sum, Where where = Where::current()) {
    all_reduce(std::span(&value, 1), op, where);
    return value;
  }

  /// Whether `condition` holds on any rank. `while (group.any(loader.has_next()))` evens out uneven loaders.
  [[nodiscard]] bool any(bool condition, Where where = Where::current()) {
    return all_reduce(static_cast<std::uint8_t>(condition), ReduceOp::max, where) != 0;
  }

  /// Only `root` gets the reduction. The other ranks' `data` stays as it is.
  template <WritableView V>
  void reduce(V&& data, ReduceOp op, int root, Where where = Where::current()) {
    run_reduction({.operation = Operation::reduce, .op = op, .root = root, .where = where}, data, data);
  }
  template <WritableView V>
  void reduce(V&& data, ReduceOp op, int root, Stream& on, Where where = Where::current()) {
    run_reduction({.operation = Operation::reduce, .op = op, .root = root, .where = where}, data, data, on);
  }

  /// `send` has `size()` equal parts, and rank r receives the reduction of part r, which may be `receive` itself.
  template <View S, WritableView R>
  void reduce_scatter(S&& send, R&& receive, ReduceOp op = ReduceOp::sum, Where where = Where::current()) {
    run_reduction({.operation = Operation::reduce_scatter, .op = op, .where = where}, send, receive);
  }
  template <View S, WritableView R>
  void reduce_scatter(S&& send, R&& receive, ReduceOp op, Stream& on, Where where = Where::current()) {
    run_reduction({.operation = Operation::reduce_scatter, .op = op, .where = where}, send, receive, on);
  }

  template <WritableView V>
  void broadcast(V&& data, int root = 0, Where where = Where::current()) {
    run({.operation = Operation::broadcast, .root = root, .where = where}, data, data);
  }
  template <WritableView V>
  void broadcast(V&& data, int root, Stream& on, Where where = Where::current()) {
    run({.operation = Operation::broadcast, .root = root, .where = where}, data, data, on);
  }

  /// `receive` has `size()` equal parts, and part r gets rank r's `send`, which may be that part itself.
  template <View S, WritableView R>
  void all_gather(S&& send, R&& receive, Where where = Where::current()) {
    run({.operation = Operation::all_gather, .where = where}, send, receive);
  }
  template <View S, WritableView R>
  void all_gather(S&& send, R&& receive, Stream& on, Where where = Where::current()) {
    run({.operation = Operation::all_gather, .where = where}, send, receive, on);
  }

  /// Every rank's items, however many each has, by rank and in host memory. With a `root`, the others get nothing.
  template <View V>
  [[nodiscard]] auto gather(const V& mine, std::optional<int> root = {}, Where where = Where::current()) {
    if constexpr (detail::DeviceView<const V>) {
      return gather(to_host(mine), root, where);
    } else {
      return gather_host(std::span<const detail::ItemOf<const V>>(mine), root, where);
    }
  }

  /// Returns when every rank has come here and has finished the work on its `stream()`.
  void barrier(Where where = Where::current()) {
    executor_.complete({{.operation = Operation::barrier, .where = where}}, true);
  }

  /// Runs `work` on rank 0 and then on the others, say to download a data set once. It may take longer than the
  /// timeout, and must make no collective call.
  template <std::invocable Work>
  void main_first(Work&& work, Where where = Where::current()) {
    for (const bool turn : {is_main(), !is_main()}) {
      if (turn) work();
      executor_.complete({{.operation = Operation::barrier, .patient = true, .purpose = "main_first", .where = where}},
                         true);
    }
  }

  /// For the rest of accel. Like everything that names `detail`, it is not public.
  [[nodiscard]] detail::CollectiveExecutor<B>& executor() noexcept { return executor_; }

 private:
  struct Operand {
    void* data;
    std::size_t count;
    DataType type;
    bool on_host;
  };

  /// Items that are not Elements travel as bytes.
  template <class V>
  static Operand operand(V& view) noexcept {
    using Item = std::remove_const_t<detail::ItemOf<V>>;
    const auto span = detail::span_of(view);
    void* data = const_cast<Item*>(span.data());
    if constexpr (Element<Item>) {
      return {data, span.size(), data_type<Item>, !detail::DeviceView<V>};
    } else {
      return {data, span.size() * sizeof(Item), DataType::u8, !detail::DeviceView<V>};
    }
  }

  /// An assertion, because a constraint would bury the cause among the overloads that do not fit.
  template <class S, class R, class... On>
  void run_reduction(const detail::Call& call, S& send, R& receive, On&... stream) {
    constexpr bool is_element = ElementView<S>;
    static_assert(is_element,
                  "only an accel::Element can be reduced: float, double, half, bfloat16, int32_t, int64_t, uint8_t, or "
                  "a type with ElementTraits");
    run(call, send, receive, stream...);
  }

  template <class S, class R, class... On>
  void run(const detail::Call& call, S& send, R& receive, On&... stream) {
    static_assert(std::same_as<const detail::ItemOf<S>, const detail::ItemOf<R>>, "send and receive differ in type");
    static_assert(Device::host_memory || detail::DeviceView<S> == detail::DeviceView<R>,
                  "send and receive must both be host memory or both be device memory");
    static_assert(Device::host_memory || detail::DeviceView<S> || sizeof...(On) == 0,
                  "a collective on a stream needs device memory: pass a DeviceSpan or a Buffer");
    if constexpr (sizeof...(On) == 0) {
      executor_.complete(validate(call, operand(send), operand(receive)), !detail::DeviceView<S>);
    } else {
      executor_.enqueue(validate(call, operand(send), operand(receive)), stream...);
    }
  }

  [[nodiscard]] detail::Collective validate(const detail::Call& given, const Operand& send,
                                            const Operand& receive) const {
    detail::Collective collective{given, send.data, receive.data};
    detail::Call& call = collective.call;
    const bool gathers = call.operation == Operation::all_gather;
    const bool scatters = call.operation == Operation::reduce_scatter;
    const Operand& part = scatters ? receive : send;
    const Operand& whole = scatters ? send : receive;
    const std::size_t parts = gathers || scatters ? static_cast<std::size_t>(size()) : 1;
    call.type = send.type;
    call.count = part.count;
    if (whole.count != parts * part.count) {
      refuse(call, "sends ", send.count, " elements and has room to receive ", receive.count, ". Make ",
             scatters ? "send" : "receive", " hold ", parts * part.count, '.');
    }
    if (call.root < 0 || call.root >= size()) refuse(call, "has root ", call.root, ". Pass 0 to ", size() - 1, '.');
    if (call.op == ReduceOp::mean && detail::is_integer(call.type)) {
      refuse(call, "asks for the mean of ", name_of(call.type), ", which would be rounded. Sum, and divide in double.");
    }
    if (part.count != 0 && (send.data == nullptr || receive.data == nullptr)) {
      refuse(call, "was given a null pointer for ", part.count, " elements.");
    }
    const std::size_t bytes = part.count * size_of(call.type);
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(part.data) - reinterpret_cast<std::uintptr_t>(whole.data);
    const bool in_place = offset == (parts == 1 ? 0 : static_cast<std::size_t>(rank()) * bytes);
    if (!in_place && (offset < parts * bytes || 0 - offset < bytes)) {
      refuse(call, "has send and receive overlapping. Keep them apart, or pass this rank's own part to work in place.");
    }
    if (call.operation == Operation::reduce && call.root != rank()) collective.receive = nullptr;
    return collective;
  }

  template <class... Parts>
  [[noreturn]] void refuse(const detail::Call& call, const Parts&... parts) const {
    throw UsageError(
        detail::cat(detail::who(world()), ": ", name_of(call.operation), " at ", call.where, ' ', parts...));
  }

  /// Goes in bounded pieces, so that one long list costs no rank `size()` times its length in memory.
  template <class T>
  std::vector<std::vector<T>> gather_host(std::span<const T> mine, std::optional<int> root, Where where) {
    // The root is part of the call, so that ranks must agree on it.
    const detail::Call call{
        .operation = Operation::all_gather, .root = root.value_or(0), .purpose = "gather", .where = where};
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

  detail::CollectiveExecutor<B> executor_;
};

}  // namespace accel
