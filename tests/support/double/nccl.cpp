// NCCL's calls and rules. A non-blocking communicator's work reaches the stream only when it has been polled twice, so
// an event recorded too early marks the wrong point every time. Meanwhile odd ranks answer ncclInProgress, and even
// ranks ncclSuccess, as NCCL does in ncclCommSplit.
#include <nccl.h>

#include <cstdlib>
#include <set>
#include <utility>

#include "machine.hpp"
#include "wire.hpp"

namespace cuda_double {
namespace {

struct Pending {
  Transfer transfer;
  std::shared_ptr<Stream> stream;
};

/// The calls of one group.
struct Batch {
  ncclComm_t handle = nullptr;  ///< Null while there are none.
  std::vector<Pending> collectives;
  std::vector<Message> messages;
  std::shared_ptr<Stream> stream;  ///< Of the messages.
};

struct Communicator {
  int rank = 0;
  int size = 0;
  int device = 0;
  bool blocking = true;
  bool joined = false;
  bool finalized = false;
  bool gives_garbage = false;
  int polls_left = 0;
  ncclResult_t state = ncclInProgress;
  std::shared_ptr<Wire> wire{};
  Batch unlaunched{};
};

struct Library {
  std::map<ncclComm_t, Communicator> communicators;
  std::set<std::string> reasons;  // Kept for good, because ncclGetLastError hands out a pointer.
  const char* last_reason = "";

  static Library& get() {
    static Library& library = *new Library;
    return library;
  }
  ncclResult_t fail(ncclResult_t error, const std::string& reason) {
    last_reason = reasons.insert(reason).first->c_str();
    return error;
  }
};

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  Batch calls;

  static Group& get() {
    thread_local Group group;
    return group;
  }
};

Communicator* find(const Call& call, ncclComm_t handle) {
  const auto found = Library::get().communicators.find(handle);
  return found != Library::get().communicators.end() ? &found->second : call.refuse(nullptr, "no such communicator");
}

int version(const Lock& lock) { return lock->settings.nccl != 0 ? lock->settings.nccl : NCCL_VERSION_CODE; }

/// From 2.19 to 2.29.3, a lone rank's average rounds each block's share down, and can miss the last elements.
Transfer cut_short(const Lock& lock, Transfer transfer) {
  Signature& call = transfer.signature;
  if (call.op != ncclAvg || version(lock) < 21900 || version(lock) > 22903) return transfer;
  const std::size_t size = size_of(call.type);
  const std::size_t blocks = std::min<std::size_t>(32, (call.count * size + 16383) / 16384);
  const std::size_t share = (call.count / blocks * size + 15) / 16 * 16 / size;
  call.count = std::min(call.count, blocks * share);
  transfer.send_bytes = transfer.receive_bytes = call.count * size;
  return transfer;
}

/// Puts a Transfer, or a group's messages, on the stream as one piece of work.
template <class Load>
void launch_one(Call& call, Communicator& comm, ncclComm_t handle, const std::shared_ptr<Stream>& stream,
                const Load& load) {
  const bool broken = call.strikes("network", comm.device);
  const bool stalled = call.strikes("stall", comm.device) || broken;
  comm.gives_garbage = call.strikes("garbage", comm.device) || comm.gives_garbage;
  call.gpu(comm.device).flips = call.strikes("flip", comm.device) || call.gpu(comm.device).flips;
  ++call.gpu(comm.device).counters.collectives;
  auto& last = call->last_collectives[handle];  // A communicator's work runs in order, whatever its streams.
  const auto run = [wire = comm.wire, load, handle, broken, stalled, garbage = comm.gives_garbage,
                    flips = call.gpu(comm.device).flips] {
    if (garbage) return;
    if (broken) {
      const Lock lock;
      const auto found = Library::get().communicators.find(handle);
      if (found == Library::get().communicators.end()) return;
      found->second.state = Library::get().fail(ncclRemoteError, "injected: the connection was closed by a peer");
    }
    stalled ? wire->stall("an injected fault") : wire->run(load);
    if constexpr (requires { load.receive_bytes; }) {
      if (flips && load.receive_bytes >= 4096) *static_cast<unsigned char*>(load.receive) ^= 1U;
    }
  };
  last = enqueue(call, stream, run, last);
}

/// As in NCCL, a group's collectives go before its sends and receives.
void launch_all(Call& call, Communicator& comm) {
  const Batch batch = std::exchange(comm.unlaunched, {});
  for (const auto& [transfer, stream] : batch.collectives) {
    launch_one(call, comm, batch.handle, stream, comm.size == 1 ? cut_short(call, transfer) : transfer);
  }
  if (!batch.messages.empty()) launch_one(call, comm, batch.handle, batch.stream, batch.messages);
}

ncclResult_t poll(Call& call, Communicator& comm) {
  if (comm.state != ncclInProgress || comm.polls_left-- > 0) return comm.state;
  if (!comm.joined) {
    std::string reason;
    comm.state = comm.wire->joined(reason);
    comm.joined = comm.state == ncclSuccess;
    return reason.empty() ? comm.state : Library::get().fail(comm.state, reason);
  }
  for (const Pending& pending : comm.unlaunched.collectives) {  // The first use of each collective waits for the peers.
    if (!comm.wire->connect(pending.transfer.signature.collective)) return ncclInProgress;
  }
  for (const Message& message : comm.unlaunched.messages) {
    if (!comm.wire->is_connected(message)) return ncclInProgress;
  }
  launch_all(call, comm);
  return comm.state = ncclSuccess;
}

template <class Predicate>
void block_until(Call& call, const Predicate& ready) {
  const auto deadline = Clock::now() + std::chrono::seconds(call->settings.hang_seconds);
  while (!ready()) {
    if (Clock::now() > deadline) die(std::string(call.name()) + " waits for a rank that has not come");
    std::condition_variable().wait_for(call.held(), std::chrono::milliseconds(1));
  }
}

/// Begins the communicator's next operation, and gives the caller's answer.
ncclResult_t start(Call& call, ncclComm_t handle) {
  Communicator* comm = find(call, handle);
  comm->state = ncclInProgress;
  comm->polls_left = comm->blocking ? 0 : 1;
  if (!comm->blocking) return comm->rank % 2 == 0 ? ncclSuccess : ncclInProgress;
  block_until(call, [&] {
    comm = find(call, handle);  // Another thread may have aborted it, which NCCL does not promise to survive.
    return comm == nullptr || poll(call, *comm) != ncclInProgress;
  });
  return comm != nullptr ? comm->state : ncclInvalidArgument;
}

/// The rules for a group's messages as a whole. They run at once, so nothing else may use a receive's buffer.
ncclResult_t check_messages(const Call& call, const std::vector<Message>& messages, int rank) {
  std::vector<const Message*> to_self;
  std::vector<const Message*> from_self;
  for (const Message& message : messages) {
    if (message.peer == rank) (message.direction == Direction::send ? to_self : from_self).push_back(&message);
  }
  if (to_self.size() != from_self.size()) {
    return call.refuse(ncclInvalidUsage, "a send to oneself and its receive must be in the same group");
  }
  std::set<const Message*> in_place;  // NCCL skips these.
  for (std::size_t i = 0; i < to_self.size(); ++i) {
    if (to_self[i]->buffer == from_self[i]->buffer) in_place.insert({to_self[i], from_self[i]});
  }
  for (const Message& written : messages) {
    if (written.direction != Direction::receive || in_place.contains(&written)) continue;
    for (const Message& other : messages) {
      if (&other == &written || in_place.contains(&other)) continue;
      if (!overlap(written.buffer, written.bytes(), other.buffer, other.bytes())) continue;
      return call.refuse(ncclInvalidArgument, "a receive's buffer overlaps another of its group");
    }
  }
  return ncclSuccess;
}

ncclResult_t end_group(Call& call) {
  Group& group = Group::get();
  const Batch batch = std::exchange(group.calls, {});
  if (group.error != ncclSuccess || batch.handle == nullptr) return std::exchange(group.error, ncclSuccess);
  Communicator* comm = find(call, batch.handle);
  if (comm == nullptr) return ncclInvalidArgument;
  if (const auto error = check_messages(call, batch.messages, comm->rank)) return error;
  // All at once, because a peer may ask for them in any order.
  for (const Message& message : batch.messages) comm->wire->connect(message);
  comm->unlaunched = batch;
  return start(call, batch.handle);
}

/// Whether the buffers are apart, or lie in the one way that NCCL calls in place.
bool placed_legally(const Transfer& t, int rank) {
  if (t.send_bytes == 0 || t.receive_bytes == 0 || !overlap(t.send, t.send_bytes, t.receive, t.receive_bytes)) {
    return true;
  }
  const auto* send = static_cast<const std::byte*>(t.send);
  const auto* receive = static_cast<const std::byte*>(t.receive);
  const std::size_t own = static_cast<std::size_t>(rank) * std::min(t.send_bytes, t.receive_bytes);
  if (t.signature.collective == Collective::all_gather) return send == receive + own;
  if (t.signature.collective == Collective::reduce_scatter) return receive == send + own;
  return send == receive;
}

/// Why the communicator, which may be null, cannot take this call.
ncclResult_t admit(const Call& call, Communicator* comm, ncclComm_t handle) {
  if (comm == nullptr) return ncclInvalidArgument;
  if (comm->state == ncclInProgress) {
    return comm->state = call.refuse(ncclInvalidArgument, "the communicator's last call is still in progress");
  }
  if (comm->state != ncclSuccess) return comm->state;
  if (comm->finalized) return call.refuse(ncclInvalidArgument, "the communicator is finalized");
  if (call.gpu(comm->device).ruin != cudaSuccess) {
    return comm->state = Library::get().fail(ncclUnhandledCudaError, cudaGetErrorString(call.gpu(comm->device).ruin));
  }
  if (call.strikes(call.name(), comm->device)) return comm->state = Library::get().fail(ncclSystemError, "injected");
  if (Group::get().calls.handle != nullptr && Group::get().calls.handle != handle) {
    return call.refuse(ncclInvalidUsage, "the double takes one communicator in a group");
  }
  return ncclSuccess;
}

bool usable(const Call& call, const void* data, std::size_t bytes, ncclDataType_t type, int device, const char* role) {
  if (bytes == 0) return true;
  const bool aligned = reinterpret_cast<std::uintptr_t>(data) % size_of(type) == 0;
  return aligned ? call.on_device(data, bytes, device, role) : call.refuse(false, "a buffer is misaligned");
}

ncclResult_t add(Call& call, const Signature& s, const void* send, void* receive, ncclComm_t handle, cudaStream_t on) {
  Communicator* comm = find(call, handle);
  if (const auto error = admit(call, comm, handle)) return error;
  if (comm->size == 1 && call.device() != comm->device) {
    return call.refuse(ncclInvalidUsage, "a lone rank's work goes to the current device, which is another");
  }
  if (size_of(s.type) == 0 || s.op >= ncclNumOps || s.root < 0 || s.root >= comm->size) {
    return call.refuse(ncclInvalidArgument, "no such type, operation or root");
  }
  const auto stream = call.stream(on, comm->device);
  if (!stream) return ncclInvalidArgument;
  if (s.count == 0) return ncclSuccess;

  const std::size_t part = s.count * size_of(s.type);
  const std::size_t whole = part * static_cast<std::size_t>(comm->size);
  Transfer transfer{.signature = s, .send = send, .receive = receive, .send_bytes = part, .receive_bytes = part};
  if (s.collective == Collective::reduce_scatter) transfer.send_bytes = whole;
  if (s.collective == Collective::all_gather) transfer.receive_bytes = whole;
  if (s.collective == Collective::broadcast && comm->rank != s.root) transfer.send_bytes = 0;
  if (s.collective == Collective::reduce && comm->rank != s.root) transfer.receive_bytes = 0;
  if (!usable(call, send, transfer.send_bytes, s.type, comm->device, "the input") ||
      !usable(call, receive, transfer.receive_bytes, s.type, comm->device, "the output")) {
    return ncclInvalidArgument;
  }
  if (!placed_legally(transfer, comm->rank)) return call.refuse(ncclInvalidArgument, "input and output overlap");
  Group::get().calls.handle = handle;
  Group::get().calls.collectives.push_back({transfer, stream});
  return ncclSuccess;
}

ncclResult_t add(Call& call, const Message& message, ncclComm_t handle, cudaStream_t on) {
  Communicator* comm = find(call, handle);
  if (const auto error = admit(call, comm, handle)) return error;
  if (size_of(message.envelope.type) == 0 || message.peer < 0 || message.peer >= comm->size) {
    return call.refuse(ncclInvalidArgument, "no such type or peer");
  }
  const auto stream = call.stream(on, comm->device);
  if (!stream) return ncclInvalidArgument;
  if (message.envelope.count == 0) return ncclSuccess;

  const char* role = message.direction == Direction::send ? "the input" : "the output";
  if (!usable(call, message.buffer, message.bytes(), message.envelope.type, comm->device, role)) {
    return ncclInvalidArgument;
  }
  Batch& batch = Group::get().calls;
  if (batch.stream && batch.stream != stream) {
    return call.refuse(ncclInvalidUsage, "the double takes one stream for a group's sends and receives");
  }
  batch.handle = handle;
  batch.stream = stream;
  batch.messages.push_back(message);
  return ncclSuccess;
}

/// A call outside a group is a group of one.
template <class What, class... Arguments>
ncclResult_t issue(const char* name, const What& what, Arguments... arguments) {
  Call call(name);
  const ncclResult_t result = add(call, what, arguments...);
  if (result != ncclSuccess) Group::get().error = result;
  return Group::get().depth > 0 ? result : end_group(call);
}

ncclResult_t close(const char* name, ncclComm_t handle, bool abort) {
  Call call(name);
  if (handle == nullptr) return ncclSuccess;
  const Communicator* comm = find(call, handle);
  if (comm == nullptr) return ncclInvalidArgument;
  if (!abort && comm->state != ncclSuccess) call.complain("ncclCommDestroy: a failed or busy communicator needs abort");
  if (require_no_capture(call) != cudaSuccess)
    call.complain("NCCL's teardown waits for a stream, and spoils a capture");
  const auto wire = comm->wire;
  wire->disconnect();
  Library::get().communicators.erase(handle);
  abort ? wire->abort() : block_until(call, [&] { return !wire->host_is_connected(); });
  if (call->last_collectives.contains(handle)) await(call, call->last_collectives[handle], name);
  call->last_collectives.erase(handle);
  return ncclSuccess;
}

ncclResult_t tell(const char* name, ncclComm_t handle, int Communicator::* member, int* value) {
  const Call call(name);
  const Communicator* comm = find(call, handle);
  if (comm == nullptr) return ncclInvalidArgument;
  if (comm->state == ncclInProgress) return call.refuse(ncclInvalidArgument, "the communicator is still in progress");
  *value = comm->*member;
  return ncclSuccess;
}

}  // namespace
}  // namespace cuda_double

using namespace cuda_double;

ncclResult_t ncclGetVersion(int* code) { return *code = version(Lock()), ncclSuccess; }

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "unhandled cuda error (run with NCCL_DEBUG=INFO for details)";
    case ncclSystemError: return "unhandled system error (run with NCCL_DEBUG=INFO for details)";
    case ncclInvalidArgument: return "invalid argument (run with NCCL_DEBUG=WARN for details)";
    case ncclInvalidUsage: return "invalid usage (run with NCCL_DEBUG=WARN for details)";
    case ncclRemoteError: return "remote process exited or there was a network error";
    case ncclInProgress: return "NCCL operation in progress";
    default: return "unknown result code";
  }
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  const Lock lock;
  return Library::get().last_reason;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Call call(__func__);
  return !call.strikes(__func__, call.device()) && Wire::create(*id) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  Call call("ncclCommInitRank");
  *handle = nullptr;
  if (const auto error = call.begin(cudaErrorMemoryAllocation)) {
    return Library::get().fail(ncclUnhandledCudaError, cudaGetErrorString(error));
  }
  if (config != nullptr && config->magic != 0xcafebeef) {
    return call.refuse(ncclInvalidArgument, "the config did not start from NCCL_CONFIG_INITIALIZER");
  }
  if (rank < 0 || rank >= size || size > Wire::max_ranks) return call.refuse(ncclInvalidArgument, "no such rank");
  const char* host_id = std::getenv("NCCL_HOSTID");
  const std::uint64_t host = host_id != nullptr ? std::hash<std::string>{}(host_id) : host_identity();
  *handle = call.new_handle<ncclComm_t>();
  Communicator& comm = Library::get().communicators[*handle];
  comm = {.rank = rank, .size = size, .device = call.device(), .blocking = config == nullptr || config->blocking != 0};
  comm.wire = std::make_shared<Wire>(id, rank, size, host, call.gpu(comm.device).physical, call->settings.hang_seconds);
  return start(call, *handle);
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(handle, size, id, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  Call call(__func__);
  Communicator* comm = find(call, handle);
  if (comm == nullptr) return ncclInvalidArgument;
  *state = poll(call, *comm);
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  Call call(__func__);
  Communicator* comm = find(call, handle);
  if (comm == nullptr) return ncclInvalidArgument;
  if (comm->state != ncclSuccess || std::exchange(comm->finalized, true)) {
    return call.refuse(ncclInvalidArgument, "the communicator is busy, failed or already finalized");
  }
  comm->wire->disconnect();
  return start(call, handle);
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) { return cuda_double::close(__func__, handle, false); }

ncclResult_t ncclCommAbort(ncclComm_t handle) { return cuda_double::close(__func__, handle, true); }

ncclResult_t ncclCommCount(ncclComm_t handle, int* size) { return tell(__func__, handle, &Communicator::size, size); }

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  return tell(__func__, handle, &Communicator::rank, rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t handle, int* gpu) {
  return tell(__func__, handle, &Communicator::device, gpu);
}

ncclResult_t ncclGroupStart() { return ++Group::get().depth, ncclSuccess; }

ncclResult_t ncclGroupEnd() {
  Call call(__func__);
  if (Group::get().depth == 0) return call.refuse(ncclInvalidUsage, "no group is open on this thread");
  return --Group::get().depth > 0 ? ncclSuccess : end_group(call);
}

ncclResult_t ncclAllReduce(const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, Signature{Collective::all_reduce, count, type, op, 0}, send, receive, comm, stream);
}

ncclResult_t ncclReduce(const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, Signature{Collective::reduce, count, type, op, root}, send, receive, comm, stream);
}

ncclResult_t ncclBroadcast(const void* send, void* receive, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, Signature{Collective::broadcast, count, type, ncclSum, root}, send, receive, comm, stream);
}

ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return issue(__func__, Signature{Collective::all_gather, count, type, ncclSum, 0}, send, receive, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return issue(__func__, Signature{Collective::reduce_scatter, count, type, op, 0}, send, receive, comm, stream);
}

ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return issue(__func__, Message{Direction::send, peer, {count, type}, const_cast<void*>(send)}, comm, stream);
}

ncclResult_t ncclRecv(void* receive, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return issue(__func__, Message{Direction::receive, peer, {count, type}, receive}, comm, stream);
}
