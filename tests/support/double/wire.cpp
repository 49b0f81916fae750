#include "wire.hpp"

#include <linux/futex.h>
#include <poll.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "machine.hpp"
#include "segment.hpp"

namespace cuda_double {
namespace {

constexpr int naps_per_second = 10;

struct Id {
  std::uint64_t magic = 0x656c62756f64;
  int segment = -1;
  pid_t creator = 0;
  void* creators_mapping = nullptr;
};

template <class T, class Wide>
T combine(ncclRedOp_t op, T left, T right) {
  const auto a = static_cast<Wide>(left);
  const auto b = static_cast<Wide>(right);
  if (op == ncclMax) return a < b ? right : left;
  if (op == ncclMin) return b < a ? right : left;
  if constexpr (std::is_integral_v<T>) {
    const auto x = static_cast<std::uint64_t>(a);  // NOLINT(bugprone-signed-char-misuse): ncclInt8 is a number.
    const auto y = static_cast<std::uint64_t>(b);  // NOLINT(bugprone-signed-char-misuse)
    return static_cast<T>(op == ncclProd ? x * y : x + y);
  } else {
    return static_cast<T>(op == ncclProd ? a * b : a + b);
  }
}

/// NCCL's arithmetic: partial results are rounded to the element type, and so is the 1/N by which an average first
/// multiplies each input. The rank that a sum starts from depends on the position, as it does in a ring.
template <class T, class Wide = T>
void reduce_as(ncclRedOp_t op, const std::vector<const std::byte*>& inputs, std::byte* output, std::size_t bytes) {
  const std::size_t ranks = inputs.size();
  for (std::size_t at = 0; at < bytes; at += sizeof(T)) {
    const auto input = [&](std::size_t turn) {
      T value;
      std::memcpy(static_cast<void*>(&value), inputs[(at / 64 + turn) % ranks] + at, sizeof value);
      if (std::is_integral_v<T> || op != ncclAvg) return value;
      return combine<T, Wide>(ncclProd, value, static_cast<T>(Wide{1} / static_cast<Wide>(ranks)));
    };
    T result = input(0);
    for (std::size_t turn = 1; turn < ranks; ++turn) result = combine<T, Wide>(op, result, input(turn));
    if constexpr (std::is_integral_v<T>) {
      if (op == ncclAvg) result = static_cast<T>(result / static_cast<T>(ranks));
    }
    std::memcpy(output + at, &result, sizeof result);
  }
}

void reduce(const Signature& call, const std::vector<const std::byte*>& inputs, std::byte* output, std::size_t bytes) {
  switch (call.type) {
    case ncclInt8: return reduce_as<std::int8_t>(call.op, inputs, output, bytes);
    case ncclUint8: return reduce_as<std::uint8_t>(call.op, inputs, output, bytes);
    case ncclInt32: return reduce_as<std::int32_t>(call.op, inputs, output, bytes);
    case ncclInt64: return reduce_as<std::int64_t>(call.op, inputs, output, bytes);
    case ncclFloat16: return reduce_as<__half, float>(call.op, inputs, output, bytes);
    case ncclBfloat16: return reduce_as<__nv_bfloat16, float>(call.op, inputs, output, bytes);
    case ncclFloat32: return reduce_as<float>(call.op, inputs, output, bytes);
    default: return reduce_as<double>(call.op, inputs, output, bytes);
  }
}

std::string describe(const Signature& call) {
  constexpr std::array names{"AllReduce", "Reduce", "Broadcast", "AllGather", "ReduceScatter"};
  return std::string("nccl") + names[static_cast<std::size_t>(call.collective)] + "(count " +
         std::to_string(call.count) + ", type " + std::to_string(call.type) + ", op " + std::to_string(call.op) +
         ", root " + std::to_string(call.root) + ")";
}

/// Ranks in one process name the same address for the same chunk, which their own mappings of the segment would not.
void* ordering_token(int segment, std::size_t side) {
  static std::array<std::int64_t, 1024> tokens{};
  return &tokens[static_cast<std::size_t>(segment) % 509 * 2 + side];
}

bool is_alive(pid_t process) {
  pollfd ended{.fd = static_cast<int>(syscall(SYS_pidfd_open, process, 0)), .events = POLLIN, .revents = 0};
  if (ended.fd < 0) return false;
  const bool alive = ::poll(&ended, 1, 0) == 0;
  ::close(ended.fd);
  return alive;
}

}  // namespace

std::size_t size_of(ncclDataType_t type) {
  if (type == ncclInt8 || type == ncclUint8) return 1;
  if (type == ncclFloat16 || type == ncclBfloat16) return 2;
  if (type == ncclInt32 || type == ncclFloat32) return 4;
  return type == ncclInt64 || type == ncclFloat64 ? 8 : 0;
}

bool Wire::create(ncclUniqueId& id) {
  Id made{.segment = shmget(IPC_PRIVATE, sizeof(Segment), IPC_CREAT | SHM_NORESERVE | 0600), .creator = getpid()};
  if (made.segment < 0) return false;
  made.creators_mapping = shmat(made.segment, nullptr, 0);
  shmctl(made.segment, IPC_RMID, nullptr);  // Linux still lets others attach it.
  id = {};
  std::memcpy(id.internal, &made, sizeof made);
  return reinterpret_cast<std::intptr_t>(made.creators_mapping) != -1;
}

Wire::Wire(const ncclUniqueId& id, int rank, int size, std::uint64_t host, int gpu, int hang_seconds)
    : rank_(rank), size_(size), hang_seconds_(hang_seconds) {
  Id given;
  std::memcpy(static_cast<void*>(&given), id.internal, sizeof given);
  void* mapping = given.magic == Id{}.magic ? shmat(given.segment, nullptr, 0) : nullptr;
  if (mapping == nullptr || reinterpret_cast<std::intptr_t>(mapping) == -1) return;
  id_ = given.segment;
  segment_ = static_cast<Segment*>(mapping);
  auto& seat = segment_->seats[static_cast<std::size_t>(rank)];
  rank_was_taken_ = seat.taken.exchange(1) != 0;
  if (rank_was_taken_) return;
  if (rank == 0 && given.creator == getpid()) shmdt(given.creators_mapping);
  seat.size = size;
  seat.host = host;
  seat.gpu = gpu;
  seat.process = getpid();
  ++segment_->present;
}

Wire::~Wire() {
  if (segment_ != nullptr) shmdt(segment_);
}

ncclResult_t Wire::joined(std::string& reason) const {
  const auto fail = [&](ncclResult_t error, std::string why) { return reason = std::move(why), error; };
  if (segment_ == nullptr) return fail(ncclSystemError, "the unique id is not valid, or its creator has gone");
  if (rank_was_taken_) return fail(ncclInvalidUsage, "this rank has already joined with this unique id");
  if (segment_->present < size_) return ncclInProgress;
  for (std::size_t a = 0; a < static_cast<std::size_t>(size_); ++a) {
    if (segment_->seats[a].size != size_) return fail(ncclInvalidUsage, "the ranks disagree on their number");
    for (std::size_t b = 0; b < a; ++b) {
      if (segment_->seats[a].host != segment_->seats[b].host) continue;
      if (segment_->seats[a].gpu != segment_->seats[b].gpu) continue;
      return fail(ncclInvalidUsage,
                  "Duplicate GPU detected : rank " + std::to_string(b) + " and rank " + std::to_string(a));
    }
  }
  return ncclSuccess;
}

bool Wire::connect(Collective collective) {
  const unsigned bit = 1U << static_cast<unsigned>(collective);
  segment_->seats[static_cast<std::size_t>(rank_)].connections |= bit;
  return std::all_of(segment_->seats.begin(), segment_->seats.begin() + size_,
                     [bit](const Segment::Seat& seat) { return (seat.connections & bit) != 0; });
}

void Wire::disconnect() {
  if (segment_ != nullptr && !rank_was_taken_) segment_->seats[static_cast<std::size_t>(rank_)].disconnected = true;
}

bool Wire::host_is_connected() const {
  if (segment_ == nullptr) return false;
  const auto& mine = segment_->seats[static_cast<std::size_t>(rank_)];
  return std::any_of(segment_->seats.begin(), segment_->seats.begin() + size_, [&](const Segment::Seat& seat) {
    return seat.host == mine.host && seat.process != mine.process && !seat.disconnected && is_alive(seat.process);
  });
}

void Wire::sleep_unless_changed(const std::atomic<std::uint32_t>& word, std::uint32_t seen, int& naps,
                                const std::string& why) const {
  const timespec nap{.tv_sec = 0, .tv_nsec = 1'000'000'000 / naps_per_second};
  if (syscall(SYS_futex, &word, FUTEX_WAIT, seen, &nap, nullptr, 0) == 0 || errno != ETIMEDOUT) return;
  if (++naps < hang_seconds_ * naps_per_second) return;
  die("rank " + std::to_string(rank_) + " has spun for " + std::to_string(hang_seconds_) + " s in an NCCL kernel (" +
      why + ") and nobody has aborted it. On real hardware it would hang for ever.");
}

void Wire::ring(int rank) {
  auto& doorbell = segment_->seats[static_cast<std::size_t>(rank)].doorbell;
  ++doorbell;
  syscall(SYS_futex, &doorbell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

bool Wire::meet() {
  const std::uint32_t round = segment_->round;
  if (++segment_->arrived == size_) {
    segment_->arrived = 0;
    ++segment_->round;
    syscall(SYS_futex, &segment_->round, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }
  for (int naps = 0; segment_->round == round && !aborted_;) {
    sleep_unless_changed(segment_->round, round, naps, "a peer is missing");
  }
  return segment_->round != round;
}

void Wire::stall(const std::string& why) {
  for (int naps = 0; !aborted_;) sleep_unless_changed(segment_->round, segment_->round, naps, why);
}

void Wire::abort() {
  aborted_ = true;
  if (segment_ == nullptr) return;
  syscall(SYS_futex, &segment_->round, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  ring(rank_);
}

/// Makes this rank's output from the bytes at `offset` of every rank's input.
void Wire::take(const Transfer& transfer, std::size_t offset, std::size_t bytes, std::size_t side) const {
  const Signature& call = transfer.signature;
  auto* output = static_cast<std::byte*>(transfer.receive);
  const std::size_t part = call.count * size_of(call.type);
  const std::size_t mine = call.collective == Collective::reduce_scatter ? static_cast<std::size_t>(rank_) * part : 0;
  const std::size_t first = std::max(offset, mine);
  const std::size_t last = std::min(offset + bytes, mine + part);
  if (transfer.receive_bytes == 0 || first >= last) return;

  std::vector<const std::byte*> inputs(static_cast<std::size_t>(size_));
  for (std::size_t r = 0; r < inputs.size(); ++r) inputs[r] = segment_->data[r][side].data() + (first - offset);
  if (call.collective == Collective::broadcast) {
    std::memcpy(output + offset, inputs[static_cast<std::size_t>(call.root)], bytes);
  } else if (call.collective == Collective::all_gather) {
    for (std::size_t r = 0; r < inputs.size(); ++r) std::memcpy(output + r * part + offset, inputs[r], bytes);
  } else {
    reduce(call, inputs, output + (first - mine), last - first);
  }
}

void Wire::run(const Transfer& transfer) {
  const Signature& call = transfer.signature;
  const auto rank = static_cast<std::size_t>(rank_);
  const bool rooted = call.collective == Collective::broadcast || call.collective == Collective::reduce;
  const std::size_t total = std::max(transfer.send_bytes, call.count * size_of(call.type));
  sanitizer::reads(transfer.send, transfer.send_bytes);
  sanitizer::writes(transfer.receive, transfer.receive_bytes);

  for (std::size_t offset = 0; offset < total && !aborted_; offset += Segment::chunk_bytes) {
    const std::size_t side = chunks_++ % 2;
    const std::size_t bytes = std::min(Segment::chunk_bytes, total - offset);
    segment_->seats[rank].calls[side] = call;
    if (transfer.send_bytes != 0) {
      std::memcpy(segment_->data[rank][side].data(), static_cast<const std::byte*>(transfer.send) + offset, bytes);
    }
    if (!rooted) sanitizer::release(ordering_token(id_, side));
    if (!meet()) return;
    if (!rooted) sanitizer::acquire(ordering_token(id_, side));

    for (std::size_t peer = 0; peer < static_cast<std::size_t>(size_); ++peer) {
      const Signature theirs = segment_->seats[peer].calls[side];
      if (theirs == call) continue;
      const auto why = "rank " + std::to_string(rank) + " is in " + describe(call) + " and rank " +
                       std::to_string(peer) + " in " + describe(theirs);
      Lock().complain(why);
      return stall(why);
    }
    take(transfer, offset, bytes, side);
  }
}

}  // namespace cuda_double
