/// @file
/// Collectives across hosts. Each host owns a share of the data. The others send it their input for that share, it
/// adds them up in host order, and it sends the result to those that need it. Only a host's first rank uses the
/// network, and shared memory takes the data to and from the rest, so a host sends the same bytes however many ranks
/// it has. Shares go in pieces, several of which are on their way at once, from and to the user's own memory.
///
/// A host ends a call only when it has heard of that call from every other, so a mismatch is always noticed.
#pragma once

#include <accel/detail/comm/gloo/host_connections.hpp>
#include <accel/detail/comm/gloo/host_layout.hpp>
#include <accel/detail/comm/shm/engine.hpp>
#include <accel/device/buffer.hpp>
#include <accel/device/cpu/cpu.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace accel::detail {

class HierarchicalCollectives {
 public:
  HierarchicalCollectives(GroupContext& group, ShmEngine& local, Simd simd)
      : local_(local),
        simd_(simd),
        layout_(group),
        rank_(static_cast<std::size_t>(group.world().rank)),
        me_(layout_.places[rank_].host),
        hosts_(layout_.leaders.size()),
        alone_(group.world().local_size == 1),
        network_(group, layout_, std::clamp(round_bytes / hosts_ / 64 * 64, least_piece, most_piece)),
        piece_bytes_(network_.longest_message()),
        buffer_(Cpu(), (rounds_.size() + 1) * hosts_ * piece_bytes_),
        shares_(hosts_),
        sources_(hosts_),
        local_parts_(static_cast<std::size_t>(group.world().local_size), std::vector<Range>(1)) {
    for (Round& round : rounds_) round.pieces.resize(hosts_);
  }

  [[nodiscard]] const HostLayout& layout() const noexcept { return layout_; }

  void linger() noexcept { network_.linger(); }

  void run(const Collective& collective) {
    const Call& call = collective.call;
    const std::size_t bytes = call.count * size_of(call.type);
    if (bytes == 0) return barrier(call);
    const bool in_ranges = !collective.ranges.empty();
    RangeCursor input = in_ranges ? RangeCursor(collective.ranges, call.type) : RangeCursor(collective.send, bytes);
    RangeCursor output = in_ranges ? input : RangeCursor(collective.receive, collective.receive != nullptr ? bytes : 0);
    switch (call.operation) {
      case Operation::reduce_scatter: share_by_rank(collective.send, bytes, output); break;
      case Operation::all_gather:
        share_by_rank(collective.receive, bytes, {});
        gather_on_host(collective, bytes);
        break;
      case Operation::broadcast:
        if (root_host(call) == me_) broadcast_on_host(call, collective.send, collective.receive, bytes, call.root);
        barrier(call);
        share_equally(output, output);
        break;
      default:
        if (bytes * (hosts_ - 1) <= piece_bytes_) return reduce_everywhere(call, input, output);
        share_equally(input, output);
    }
    run_rounds(call);
    if (call.operation == Operation::reduce) local_.barrier(call);  // Its result does not come to every host.
  }

 private:
  /// A piece stays in the cache from the socket to the sum. With many hosts they are smaller, to bound the staging.
  static constexpr std::size_t most_piece = std::size_t{96} << 10U;
  static constexpr std::size_t least_piece = std::size_t{16} << 10U;
  static constexpr std::size_t round_bytes = std::size_t{1} << 20U;

  /// Rounds between sending a piece and waiting for the others' pieces of that round.
  static constexpr std::size_t lag = 2;

  /// What is left of a host's share. Of its result this rank passes over `unwanted` bytes, and keeps what fits.
  struct Share {
    RangeCursor input;
    RangeCursor output;
    std::size_t unwanted = 0;
    std::vector<Range> ranges = {};
  };

  struct Piece {
    std::size_t bytes = 0;
    const std::byte* input = nullptr;
    std::byte* result = nullptr;  ///< In the output, or else staged.
    RangeCursor output = {};      ///< Where a staged result goes, after `unwanted` bytes.
    std::size_t unwanted = 0;
  };

  struct Round {
    std::vector<Piece> pieces;  ///< By host.
    std::uint64_t sends = 0;    ///< Until so many have gone, its memory is being read.
  };

  [[nodiscard]] std::size_t root_host(const Call& call) const { return layout_.of(call.root).host; }

  /// Whether `host` has input for the share of `owner`, and whether it needs the result.
  [[nodiscard]] bool gives(const Call& call, std::size_t host, std::size_t owner) const {
    return call.reduces() || host == (call.operation == Operation::broadcast ? root_host(call) : owner);
  }
  [[nodiscard]] bool needs(const Call& call, std::size_t host, std::size_t owner) const {
    if (call.operation == Operation::reduce_scatter) return host == owner;
    if (call.operation == Operation::reduce) return host == root_host(call);
    return call.reduces() || !gives(call, host, owner);
  }

  /// Each round has a place for every host's piece. One more is for the input that arrives.
  [[nodiscard]] std::byte* staging(std::size_t place, std::size_t host) noexcept {
    return buffer_.data() + (place * hosts_ + host) * piece_bytes_;
  }

  void share_equally(RangeCursor input, RangeCursor output) {
    const std::size_t bytes = round_up(divide_up(input.left(), hosts_), 64);
    for (Share& share : shares_) {
      share.input = input.split(bytes);
      share.output = output.split(bytes);
      share.unwanted = 0;
    }
  }

  /// A host's share is its ranks' parts of `whole`. This rank's part of the result goes to `own`, if that is not empty,
  /// or else all of it goes in place.
  void share_by_rank(const void* whole, std::size_t bytes, const RangeCursor& own) {
    for (Share& share : shares_) share.ranges.clear();
    for (std::size_t rank = 0; rank < layout_.places.size(); ++rank) {
      const AnyPointer part = AnyPointer(const_cast<void*>(whole), DataType::u8) + rank * bytes;
      append_range(shares_[layout_.places[rank].host].ranges, part, bytes);
    }
    for (Share& share : shares_) {
      share.input = RangeCursor(share.ranges, DataType::u8);
      share.output = own.left() == 0 ? share.input : RangeCursor();
      share.unwanted = 0;
    }
    if (own.left() == 0) return;
    shares_[me_].output = own;
    shares_[me_].unwanted = layout_.places[rank_].local_rank * bytes;
  }

  /// All hosts send in this order, and so receive in it too.
  void run_rounds(const Call& call) {
    std::size_t rounds = 0;
    for (const Share& share : shares_) rounds = std::max(rounds, divide_up(share.input.left(), piece_bytes_));
    for (std::size_t k = 0; k < rounds + 2 * lag; ++k) {
      if (k < rounds) send_input(call, k % rounds_.size());
      if (k - lag < rounds && network_.connected()) send_result(call, rounds_[(k - lag) % rounds_.size()]);
      if (k - 2 * lag < rounds) take_results(call, rounds_[(k - 2 * lag) % rounds_.size()]);
    }
  }

  void send_input(const Call& call, std::size_t place) {
    for (std::size_t owner = 0; owner < hosts_; ++owner) {
      Piece& piece = rounds_[place].pieces[owner];
      piece = next_piece(call, shares_[owner], staging(place, owner), gives(call, me_, owner));
      if (network_.connected() && owner != me_ && gives(call, me_, owner))
        network_.send(owner, piece.input, piece.bytes);
    }
    rounds_[place].sends = network_.sends();
    if (network_.connected() && !alone_) network_.wait(call, 0);  // They travel while the next are added up.
  }

  void send_result(const Call& call, Round& round) {
    const Piece& own = round.pieces[me_];
    if (call.reduces()) {
      add_up(call, own, round.sends);
    } else if (!gives(call, me_, me_)) {
      network_.receive(root_host(call), own.result, own.bytes);
      network_.wait(call, round.sends);
    }
    for (std::size_t host = 0; host < hosts_; ++host) {
      if (host != me_ && needs(call, host, me_)) network_.send(host, own.result, own.bytes);
    }
    round.sends = network_.sends();
  }

  void take_results(const Call& call, Round& round) {
    if (network_.connected()) {
      for (std::size_t owner = 0; owner < hosts_; ++owner) {
        const Piece& piece = round.pieces[owner];
        if (owner != me_ && needs(call, me_, owner)) network_.receive(owner, piece.result, piece.bytes);
      }
      network_.wait(call, round.sends);
    }
    for (std::size_t owner = 0; owner < hosts_; ++owner) {
      if (needs(call, me_, owner)) hand_out(call, round.pieces[owner]);
    }
  }

  /// Every host adds up everything, which takes one trip and not two.
  void reduce_everywhere(const Call& call, const RangeCursor& input, const RangeCursor& output) {
    Share whole{input, output};
    Piece piece = next_piece(call, whole, staging(0, 0), true);
    if (network_.connected()) {
      for (std::size_t host = 0; host < hosts_; ++host) {
        if (host != me_) network_.send(host, piece.input, piece.bytes);
      }
      add_up(call, piece, network_.sends());
    }
    hand_out(call, piece);
  }

  void barrier(Call call) {
    call.operation = Operation::all_reduce;
    reduce_everywhere(call, {}, {});
  }

  /// Cuts a piece off a share and, for a reduction, adds it up within the host. It is staged only if it is scattered.
  Piece next_piece(const Call& call, Share& share, std::byte* staged, bool with_input) {
    RangeCursor input = share.input.split(piece_bytes_);
    Piece piece{.bytes = input.left(), .input = input.contiguous()};
    piece.unwanted = std::min(share.unwanted, piece.bytes);
    share.unwanted -= piece.unwanted;
    piece.output = share.output.split(piece.bytes - piece.unwanted);
    piece.result = piece.output.left() == piece.bytes ? piece.output.contiguous() : nullptr;
    if (piece.result != nullptr) {
      piece.output = {};
    } else {
      piece.result = staged;
    }
    if (piece.input == nullptr) {
      if (with_input) input.read(staged, piece.bytes);
      piece.input = staged;
    }
    if (call.reduces() && (!alone_ || host_divisor(call) != 1)) piece.input = reduce_on_host(call, piece, staged);
    return piece;
  }

  /// For a mean of 16-bit values, a host's sum is scaled down by a power of two, so that it fits its type.
  [[nodiscard]] std::size_t host_divisor(const Call& call) const noexcept {
    return call.op == ReduceOp::mean && size_of(call.type) == 2 ? std::bit_ceil(layout_.widest) : 1;
  }

  const std::byte* reduce_on_host(Call call, const Piece& piece, std::byte* sum) {
    const std::size_t divisor = host_divisor(call);
    call.operation = Operation::reduce;
    call.count = piece.bytes / size_of(call.type);
    call.root = 0;
    if (call.op == ReduceOp::mean && divisor == 1) call.op = ReduceOp::sum;
    if (alone_) {  // `combine` wants two sources.
      const std::array twice{piece.input, piece.input};
      combine(simd_, call.type, call.op, {twice, sum, nullptr, call.count, {}, 2 * static_cast<float>(divisor)});
    } else {
      local_.run({call, piece.input, network_.connected() ? sum : nullptr}, divisor);
    }
    return sum;
  }

  /// Receives the other hosts' input for a piece of this host's, and makes its result.
  void add_up(const Call& call, const Piece& piece, std::uint64_t sends) {
    for (std::size_t host = 0; host < hosts_; ++host) {
      std::byte* const arrival = staging(rounds_.size(), host);
      sources_[host] = host == me_ ? piece.input : arrival;
      if (host != me_) network_.receive(host, arrival, piece.bytes);
    }
    network_.wait(call, sends);
    if (piece.bytes == 0) return;
    const float divisor = static_cast<float>(layout_.places.size()) / static_cast<float>(host_divisor(call));
    combine(simd_, call.type, call.op,
            {sources_, piece.result, nullptr, piece.bytes / size_of(call.type), {}, divisor});
  }

  void hand_out(const Call& call, Piece& piece) {
    broadcast_on_host(call, piece.result, piece.result, piece.bytes, layout_.leaders[me_]);
    piece.output.write(piece.result + piece.unwanted, piece.bytes);
  }

  void broadcast_on_host(Call call, const void* send, void* receive, std::size_t bytes, int root) {
    call.operation = Operation::broadcast;
    call.type = DataType::u8;
    call.count = bytes;
    call.root = static_cast<int>(layout_.of(root).local_rank);
    local_.run({call, send, receive});
  }

  void gather_on_host(const Collective& collective, std::size_t bytes) {
    const auto part = [&](std::size_t rank) { return static_cast<std::byte*>(collective.receive) + rank * bytes; };
    if (collective.send != part(rank_)) std::memcpy(part(rank_), collective.send, bytes);
    for (std::size_t rank = 0; rank < layout_.places.size(); ++rank) {
      const HostLayout::Place place = layout_.places[rank];
      if (place.host == me_) local_parts_[place.local_rank][0] = {part(rank), collective.call.count};
    }
    local_.run({.call = collective.call, .parts = &local_parts_});
  }

  ShmEngine& local_;
  Simd simd_;
  HostLayout layout_;
  std::size_t rank_;
  std::size_t me_;  // This host.
  std::size_t hosts_;
  bool alone_;  // On its host.
  HostConnections network_;
  std::size_t piece_bytes_;
  std::array<Round, 2 * lag + 1> rounds_;
  Buffer<std::byte, Cpu> buffer_;
  std::vector<Share> shares_;  // These two are by host.
  std::vector<const std::byte*> sources_;
  Parts local_parts_;
};

}  // namespace accel::detail
