/// @file
/// The untyped half of a ProcessGroup: it numbers and checks calls, puts them on the communication stream, and stages
/// host values through device memory. A collective allocates nothing once its source line has been seen.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/detail/comm/call_guard.hpp>
#include <accel/detail/comm/overlap_window.hpp>
#include <accel/detail/comm/stream_guard.hpp>
#include <accel/detail/comm/streams.hpp>
#include <accel/detail/control/group_context.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace accel::detail {

class NormExchange;

template <Backend B>
class CollectiveExecutor {
 public:
  using Device = typename B::Device;
  using Stream = typename Device::Stream;

  /// For the group of all ranks.
  template <class... BackendArguments>
  CollectiveExecutor(std::shared_ptr<Job> job, const GroupOptions& options, BackendArguments&&... arguments)
      : group_(std::move(job)),
        backend_(group_, options, std::forward<BackendArguments>(arguments)...),
        options_(options),
        streams_(std::make_shared<Streams<B>>(group_.job(), backend_.device())) {
    if constexpr (!Device::host_memory) options_.gpu = backend_.device().index();
    streams_->attach(backend_);
  }

  /// For a sub-group of these ranks of the job.
  CollectiveExecutor(std::shared_ptr<CollectiveExecutor> parent, std::uint64_t id, std::vector<int> ranks)
      : parent_(std::move(parent)),
        group_(parent_->group_.shared_job(), id, std::move(ranks)),
        backend_(group_, parent_->options_),
        options_(parent_->options_),
        streams_(parent_->streams_) {
    streams_->attach(backend_);
  }

  CollectiveExecutor(const CollectiveExecutor&) = delete;
  CollectiveExecutor& operator=(const CollectiveExecutor&) = delete;

  ~CollectiveExecutor() {
    const bool unwinding = std::uncaught_exceptions() > exceptions_;
    streams_->quiesce();
    streams_->detach(backend_);
    if (unwinding || job().failure() != nullptr) backend_.abort();
    // `launch` shares the job, and knows better how the rank ended.
    if (group_.shared_job().use_count() > 1) return;
    unwinding ? job().fail("an exception left its ProcessGroup's scope.") : job().leave();
  }

  [[nodiscard]] Job& job() const noexcept { return group_.job(); }
  [[nodiscard]] GroupContext& context() noexcept { return group_; }
  [[nodiscard]] B& backend() noexcept { return backend_; }
  [[nodiscard]] Streams<B>& streams() noexcept { return *streams_; }
  [[nodiscard]] OverlapWindow& window() noexcept { return window_; }

  /// That of the group's synchronised batch norms, which its models own.
  [[nodiscard]] std::weak_ptr<NormExchange>& norms() noexcept { return norms_; }

  /// `enqueue` and `complete` hold one themselves. Hold one from `new_batch` to `exchange`.
  [[nodiscard]] CallGuard guard(const Call& call) { return {streams_->calling_threads(), group_.who(), call}; }

  /// Numbers `collective`, and runs it as if on `stream`.
  void enqueue(Collective&& collective, Stream& stream) { enqueue(collective, stream); }
  void enqueue(Collective& collective, Stream& stream) {
    const CallGuard alone = guard(collective.call);
    refuse_capture(stream, collective.call);
    take_turn(collective.call);
    group_.begin(collective.call);
    const bool timed = streams_->holds_up_compute(stream);
    if (timed) streams_->begin_wait();
    run_on(stream, collective);
    if (timed) streams_->end_wait();
  }

  /// Runs `collective` after the work on both streams, and waits for it.
  void complete(Collective&& collective, bool on_host) { complete(collective, on_host); }
  void complete(Collective& collective, bool on_host) {
    Call& call = collective.call;
    const CallGuard alone = guard(call);
    refuse_capture(streams_->compute(), call);
    take_turn(call);
    call.staged = on_host && !Device::host_memory && call.operation != Operation::barrier;
    streams_->begin_wait();
    if (Device::host_memory || call.operation == Operation::barrier) streams_->synchronize();
    group_.begin(call);
    run_and_wait(collective);
    streams_->end_wait();
  }

  /// An empty list to fill for `exchange`. It keeps its memory from call to call.
  [[nodiscard]] std::vector<PeerTransfer>& new_batch() noexcept {
    batch_.clear();
    return batch_;
  }

  /// Runs the batch as if on `stream` or, without one, as `complete` does. `call` is the collective that the batch
  /// makes up, or else a send. The n-th send of this rank to itself goes to its n-th receive from itself.
  void exchange(Call call, Stream* stream) {
    const bool is_collective = call.operation != Operation::send;
    refuse_capture(stream != nullptr ? *stream : streams_->compute(), call);
    if (is_collective) take_turn(call);
    for (std::size_t i = 0; !is_collective && streams_->has_sweeps() && i < batch_.size(); ++i) {
      streams_->sweeps().require_idle(group_, batch_[i].peer, batch_[i].call);
    }
    const bool timed = stream == nullptr || streams_->holds_up_compute(*stream);
    if (timed) streams_->begin_wait();
    if (Device::host_memory && stream == nullptr) streams_->synchronize();
    is_collective ? group_.begin(call) : job().check();
    if (is_collective) group_.separate_messages();
    number_batch(call, !is_collective || call.uneven);
    if (stream != nullptr) {
      streams_->order(*stream, streams_->communication());
      run_batch(call, streams_->communication());
      streams_->order(streams_->communication(), *stream);
    } else if constexpr (Device::host_memory) {
      Stream direct = Device::inline_stream();
      run_batch(call, direct);
    } else {
      const bool first_use = is_first_use(call.caller.where);
      if (is_collective) compare_before_running(call, first_use);
      complete_batch_on_device(call, first_use && (!is_collective || call.uneven));
    }
    if (timed) streams_->end_wait();
  }

  /// The call by which ranks learn the largest of their votes. It is the same whether or not a rank reads the result.
  [[nodiscard]] Call ballot(const char* purpose, const Where& where) const noexcept {
    return {.operation = Operation::all_reduce,
            .type = DataType::i32,
            .op = ReduceOp::max,
            .count = 1,
            .purpose = purpose,
            .caller = {where, window_.holder()}};
  }

  /// Takes part in a ballot before `next`, and waits for the result.
  [[nodiscard]] std::int32_t vote(std::int32_t mine, const Call& next) {
    run_ballot({ballot(next.purpose, next.caller.where), &mine, &mine}, next);
    return mine;
  }

  /// The same for a ballot of Sweeps, which belongs to no one model.
  void vote(std::span<std::int64_t> votes, const Call& next) {
    Call call = ballot(next.purpose, next.caller.where);
    call.type = DataType::i64;
    call.count = votes.size();
    call.caller.owner.number = 0;
    run_ballot({call, votes.data(), votes.data()}, next);
  }

  /// Returns when all ranks have come to `next`, and none needs a sharded model. `ending` is as in Sweeps::serve.
  void serve_sweeps(const Call& next, std::uint32_t ending) {
    if (streams_->has_sweeps()) streams_->sweeps().serve(group_, next, ending);
  }

 private:
  void run_on(Stream& stream, const Collective& collective) {
    if constexpr (Device::host_memory) {
      if (stream.is_inline()) {  // The caller would only wait for a worker, and waking that takes longer than a call.
        streams_->synchronize(streams_->communication());
        return backend_.run(collective, stream);
      }
    }
    streams_->order(stream, streams_->communication());
    backend_.run(collective, streams_->communication());
    streams_->order(streams_->communication(), stream);
  }

  void run_and_wait(const Collective& collective) {
    if constexpr (Device::host_memory) {
      Stream direct = Device::inline_stream();
      backend_.run(collective, direct);
    } else {
      const Call& call = collective.call;
      if (call.staged) streams_->synchronize(streams_->compute());  // It may be copying into that very host memory.
      compare_before_running(call, is_first_use(call.caller.where));
      if (call.staged) return run_staged(collective);
      if (call.count == 0) return;
      streams_->order(streams_->compute(), streams_->communication());
      backend_.run(collective, streams_->communication());
      streams_->synchronize(streams_->communication());
    }
  }

  /// Makes the calls that other ranks may have put before this one. A step's end serves once for all of its calls.
  void take_turn(Call& call) {
    if (streams_->has_sweeps()) {
      if (!call.caller.owner.in_step) streams_->sweeps().serve(group_, call);
      call.no_timeout = call.no_timeout || streams_->sweeps().is_patient();
    }
    if (window_.closes_at(call)) close_window(call);
  }

  void run_ballot(Collective collective, const Call& next) {
    collective.call.precedes = next.operation;
    collective.call.no_timeout = next.no_timeout;
    if constexpr (Device::host_memory) {
      complete(collective, true);
    } else {
      const CallGuard alone = guard(next);
      take_turn(collective.call);
      group_.begin(collective.call);
      run_staged(collective);
    }
  }

  [[gnu::noinline]] void close_window(const Call& next) {
    if (!window_.entered() && vote(0, next) == 0) return window_.stay_open();
    if (BucketSender* sender = window_.close()) return sender->catch_up(next);
    if (window_.entered()) return;  // A trial pass. If ranks sent different buckets, their calls differ and say so.
    job().fail(cat("it came to ", name_of(next.operation), " at ", next.caller.where,
                   " after destroying a model whose gradients were being sent. Finish the step on every rank first."));
    job().check();
  }

  void refuse_capture(const Stream& stream, const Call& call) const {
    streams_->refuse_capture(stream, name_of(call.operation), " at ", call.caller.where);
  }

  /// Whether this source line makes its first call. Most mismatches show then, so that call is checked more.
  bool is_first_use(const Where& where) {
    return seen_lines_.insert(mix(reinterpret_cast<std::uintptr_t>(where.file_name()), where.line())).second;
  }

  /// For a blocking collective on a backend that does not check calls. Only a line's first use goes through rank 0.
  /// Barriers and host values are also compared by an allreduce. Other calls may be on a stream on another rank.
  void compare_before_running(const Call& call, bool first_use) {
    if (group_.world().size == 1) return;
    if (first_use) group_.confirm(call);
    if (!call.staged && call.operation != Operation::barrier) return;
    // The maximum of x and of ~x are both this rank's own only if all ranks have the same x.
    const std::array<std::uint64_t, 2> mine{call.hash, ~call.hash};
    std::array<std::uint64_t, 2> all{};
    Collective comparison{call, mine.data(), all.data()};
    comparison.call.operation = Operation::all_reduce;
    comparison.call.type = DataType::i64;
    comparison.call.op = ReduceOp::max;
    comparison.call.count = mine.size();
    run_staged(comparison);
    if (all != mine) group_.report_mismatch(call);
  }

  /// Goes in pieces, through the streams' staging memory.
  void run_staged(const Collective& whole) {
    const Call& call = whole.call;
    Stream& communication = streams_->communication();
    const auto ranks = static_cast<std::size_t>(group_.world().size);
    const std::size_t parts_in = call.operation == Operation::reduce_scatter ? ranks : 1;
    const std::size_t parts_out = call.operation == Operation::all_gather ? ranks : 1;
    const std::size_t bytes = call.count * size_of(call.type);
    const std::size_t most = Streams<B>::staging_bytes / std::max(parts_in, parts_out) / 16 * 16;
    std::byte* const host = streams_->staged_on_host();
    std::byte* const in = streams_->staged_on_device();
    std::byte* const out = whole.receive == nullptr ? nullptr : in + Streams<B>::staging_bytes;
    for (std::size_t at = 0; at < bytes; at += most) {
      const std::size_t piece = std::min(bytes - at, most);
      for (std::size_t part = 0; part < parts_in; ++part) {
        std::memcpy(host + part * piece, static_cast<const std::byte*>(whole.send) + part * bytes + at, piece);
      }
      Collective staged{call, in, out};
      staged.call.count = piece / size_of(call.type);
      communication.copy(in, host, parts_in * piece);
      backend_.run(staged, communication);
      if (out != nullptr) communication.copy(host, out, parts_out * piece);
      streams_->synchronize(communication);
      for (std::size_t part = 0; part < parts_out && out != nullptr; ++part) {
        std::memcpy(static_cast<std::byte*>(whole.receive) + part * bytes + at, host + part * piece, piece);
      }
    }
  }

  /// Equal parts are checked with their collective. Other messages are calls of their own.
  void number_batch(const Call& call, bool separately) {
    const int me = group_.world().rank;
    for (PeerTransfer& transfer : batch_) {
      if (!separately) {
        transfer.call = call;
      } else if (transfer.peer != me) {
        group_.begin(transfer.call, transfer.peer, call.operation != Operation::send);
      }
      transfer.tag = mix(transfer.call.hash, static_cast<std::uint64_t>(transfer.receives ? me : transfer.peer));
    }
  }

  void run_batch(const Call& call, Stream& stream) {
    const bool is_collective = call.operation != Operation::send;
    Collective barrier{call};
    barrier.call.count = 0;
    if (is_collective) backend_.run(barrier, stream);
    const int me = group_.world().rank;
    const auto is_own_receive = [me](const PeerTransfer& one) { return one.peer == me && one.receives; };
    auto receive = batch_.begin();
    to_peers_.clear();
    for (const PeerTransfer& transfer : batch_) {
      if (transfer.peer != me && transfer.bytes != 0) to_peers_.push_back(transfer);
      if (transfer.peer != me || transfer.receives) continue;
      receive = std::find_if(receive, batch_.end(), is_own_receive);
      stream.copy((receive++)->data, transfer.data, transfer.bytes);
    }
    if (!to_peers_.empty()) backend_.exchange(to_peers_, stream);
    if (is_collective && !Device::host_memory) backend_.run(barrier, stream);
  }

  /// Messages of any size must be under way together, so host values get device memory for the whole batch.
  void complete_batch_on_device(const Call& call, bool confirms) {
    const std::vector<PeerTransfer> given = batch_;
    std::size_t bytes = 0;
    for (const PeerTransfer& transfer : given) bytes += transfer.on_host ? round_up(transfer.bytes, 16) : 0;
    const bool fits = bytes <= 2 * Streams<B>::staging_bytes;
    if (bytes != 0) streams_->synchronize(streams_->compute());  // It may be copying into that very host memory.
    if (!fits) streams_->synchronize(streams_->communication());
    Buffer<std::byte, Device> extra(backend_.device(), fits ? 0 : bytes);
    std::byte* next = fits ? streams_->staged_on_device() : extra.data();
    for (PeerTransfer& transfer : batch_) {
      if (!transfer.on_host) continue;
      if (!transfer.receives) streams_->transfer(next, transfer.data, transfer.bytes, false);
      transfer.data = std::exchange(next, next + round_up(transfer.bytes, 16));
    }
    streams_->order(streams_->compute(), streams_->communication());
    run_batch(call, streams_->communication());
    streams_->synchronize(streams_->communication());

    // Confirmed only now, because a peer may make its side of the batch in several calls.
    for (std::size_t i = 0; i < given.size(); ++i) {
      const PeerTransfer& transfer = given[i];
      if (confirms && transfer.peer != group_.world().rank && transfer.bytes != 0) group_.confirm(transfer.call);
      if (transfer.on_host && transfer.receives)
        streams_->transfer(transfer.data, batch_[i].data, transfer.bytes, true);
    }
  }

  std::shared_ptr<CollectiveExecutor> parent_;
  GroupContext group_;
  B backend_;
  GroupOptions options_;
  std::shared_ptr<Streams<B>> streams_;
  OverlapWindow window_;
  std::weak_ptr<NormExchange> norms_;
  std::set<std::uint64_t> seen_lines_;
  std::vector<PeerTransfer> batch_;
  std::vector<PeerTransfer> to_peers_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace accel::detail
