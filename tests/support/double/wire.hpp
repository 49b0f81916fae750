/// @file
/// Carries a communicator's data through shared memory, between threads and processes alike. The segment is removed as
/// soon as it is made, so it goes when its last user does, however that ends. As in NCCL, a rank waits for its peers
/// until it is aborted itself: it does not notice that one has died.
#pragma once

#include <nccl.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace cuda_double {

enum class Collective : int { all_reduce, reduce, broadcast, all_gather, reduce_scatter };

/// What all ranks must agree on.
struct Signature {
  Collective collective = Collective::all_reduce;
  std::size_t count = 0;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t op = ncclSum;
  int root = 0;
  bool operator==(const Signature&) const = default;
};

struct Transfer {
  Signature signature;
  const void* send = nullptr;
  void* receive = nullptr;
  std::size_t send_bytes = 0;  ///< 0 where this rank's buffer is not used.
  std::size_t receive_bytes = 0;
};

/// 0 for a type that the double lacks.
[[nodiscard]] std::size_t size_of(ncclDataType_t type);

enum class Direction : int { send, receive };

/// What a send and its receive must agree on.
struct Envelope {
  std::size_t count = 0;
  ncclDataType_t type = ncclUint8;
  bool operator==(const Envelope&) const = default;
};

/// One ncclSend or ncclRecv.
struct Message {
  Direction direction = Direction::send;
  int peer = 0;
  Envelope envelope;
  void* buffer = nullptr;

  [[nodiscard]] std::size_t bytes() const { return envelope.count * size_of(envelope.type); }
};

class Wire {
 public:
  static constexpr int max_ranks = 64;

  /// Fills in the id of a new segment, which this process keeps alive until it has joined it.
  [[nodiscard]] static bool create(ncclUniqueId& id);

  /// Takes the rank's place. No two ranks may have the same host and GPU.
  Wire(const ncclUniqueId& id, int rank, int size, std::uint64_t host, int gpu, int hang_seconds);
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  ~Wire();

  /// ncclInProgress until all ranks have come; then success, or an error with its reason.
  [[nodiscard]] ncclResult_t joined(std::string& reason) const;

  /// Says that this rank needs a collective's connections, and whether all ranks have said so.
  [[nodiscard]] bool connect(Collective collective);
  /// Says that this rank needs the message's connection, which is one direction of one pair.
  void connect(const Message& message);
  /// Whether the peer has said so too.
  [[nodiscard]] bool is_connected(const Message& message) const;

  /// Says that this rank has done with its connections.
  void disconnect();
  /// Whether a living rank in another process of this host has not.
  [[nodiscard]] bool host_is_connected() const;

  /// Returns when the transfer is done or this rank is aborted.
  void run(const Transfer& transfer);
  /// Returns when all of a group's messages are done or this rank is aborted.
  void run(const std::vector<Message>& messages);
  /// Returns only when this rank is aborted.
  void stall(const std::string& why);
  void abort();

 private:
  struct Segment;
  struct Queue;

  bool meet();
  void sleep_unless_changed(const std::atomic<std::uint32_t>& word, std::uint32_t seen, int& naps,
                            const std::string& why) const;
  void ring(int rank);
  void take(const Transfer& transfer, std::size_t offset, std::size_t bytes, std::size_t side) const;
  [[nodiscard]] std::size_t link_of(const Message& message) const;
  bool advance(Queue& queue);

  Segment* segment_ = nullptr;
  int id_ = 0;
  int rank_;
  int size_;
  int hang_seconds_;
  bool rank_was_taken_ = false;
  std::uint64_t chunks_ = 0;
  std::atomic<bool> aborted_ = false;
};

}  // namespace cuda_double
