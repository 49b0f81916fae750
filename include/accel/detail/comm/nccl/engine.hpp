/// @file
/// Issues a group's calls on its own communicator.
#pragma once

#include <accel/detail/comm/collective.hpp>
#include <accel/detail/comm/nccl/communicator.hpp>
#include <accel/detail/comm/nccl/lockstep.hpp>
#include <accel/detail/comm/nccl/network.hpp>
#include <accel/detail/comm/nccl/placement.hpp>
#include <accel/detail/comm/nccl/watchdog.hpp>
#include <accel/device/buffer.hpp>

#include <nccl.h>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace accel::detail {

class NcclEngine {
 public:
  /// A collective call.
  NcclEngine(GroupContext& group, const Cuda& device, ncclComm_t* borrowed)
      : group_(group),
        gpu_(device.index()),
        connected_(static_cast<std::size_t>(group.world().size)),
        scratch_(std::in_place, device, 16 * (connected_.size() + 1)),
        lockstep_(group, survey_ranks(group, device)),
        communicator_(group, borrowed),
        watchdog_(group.job(), communicator_, device) {
    if (borrowed == nullptr) communicator_.connect();
    report_nccl_network(group);
  }

  NcclEngine(const NcclEngine&) = delete;
  NcclEngine& operator=(const NcclEngine&) = delete;

  ~NcclEngine() {
    if (std::uncaught_exceptions() > exceptions_ || group_.job().failure() != nullptr) {
      abort();
    } else {
      // Closing can wait for the other ranks, so one that still needs this rank must hear of it first.
      group_.leave();
      scratch_.reset();
      communicator_.borrowed() ? lockstep_.final_barrier() : communicator_.close(gpu_);
    }
  }

  void run(const Collective& collective, Cuda::Stream& stream) {
    const Call& call = collective.call;
    if (call.operation >= Operation::scatter) return lockstep_.barrier(call);
    if (call.count == 0 || call.operation <= Operation::barrier) return;
    lockstep_.barrier(call);
    launch(call, stream, [&](ncclComm_t handle) { return issue(collective, handle, stream.get()); });
    lockstep_.barrier(call);
  }

  void exchange(std::span<const PeerTransfer> transfers, Cuda::Stream& stream) {
    lockstep_.launch_batch(transfers, [&] {
      connect(transfers, stream);
      launch_messages(transfers, stream);
    });
  }

  void check() {
    watchdog_.host_is_active();
    communicator_.check();
  }

  void abort() noexcept { communicator_.abort(); }

 private:
  static ncclDataType_t type_of(const Call& call) noexcept {
    constexpr std::array types{ncclFloat32, ncclFloat64, ncclFloat16, ncclBfloat16, ncclInt32, ncclInt64, ncclUint8};
    return types[static_cast<std::size_t>(call.type)];
  }

  template <class Issue>
  void launch(const Call& call, const Cuda::Stream& stream, const Issue& issue) {
    select_gpu(gpu_);  // A lone rank's work goes to the current device, not the communicator's.
    communicator_.call(call, name_of(call.operation), issue);
    watchdog_.follow(stream);
  }

  void launch_messages(std::span<const PeerTransfer> transfers, const Cuda::Stream& stream) {
    launch(transfers[0].call, stream, [&](ncclComm_t handle) {
      return issue_each(transfers, [&](const PeerTransfer& one) {
        const ncclDataType_t type = type_of(one.call);
        return one.receives ? ncclRecv(one.data, one.call.count, type, one.peer, handle, stream.get())
                            : ncclSend(one.data, one.call.count, type, one.peer, handle, stream.get());
      });
    });
  }

  /// NCCL connects each direction at its first use, and launches nothing of a batch before that. A peer that receives
  /// now and answers in a later call would never come, so a byte goes both ways at a pair's first message.
  void connect(std::span<const PeerTransfer> transfers, const Cuda::Stream& stream) {
    std::vector<PeerTransfer> first_messages;
    for (PeerTransfer transfer : transfers) {
      const auto peer = static_cast<std::size_t>(transfer.peer);
      if (std::exchange(connected_[peer], 1) != 0) continue;
      transfer.call.type = DataType::u8;
      transfer.call.count = 1;
      for (const bool receives : {false, true}) {
        transfer.receives = receives;
        transfer.data = scratch_->data() + 16 * (receives ? peer + 1 : 0);
        first_messages.push_back(transfer);
      }
    }
    if (!first_messages.empty()) launch_messages(first_messages, stream);
  }

  /// An NCCL group is one launch, however many calls it has.
  template <class Item, class Issue>
  static ncclResult_t issue_each(std::span<const Item> items, const Issue& issue) noexcept {
    ncclResult_t result = ncclGroupStart();
    if (result != ncclSuccess) return result;
    for (const Item& item : items) {
      result = issue(item);
      if (result != ncclSuccess && result != ncclInProgress) return (void)ncclGroupEnd(), result;
    }
    return ncclGroupEnd();
  }

  ncclResult_t issue(const Collective& collective, ncclComm_t handle, cudaStream_t stream) const noexcept {
    constexpr std::array ops{ncclSum, ncclAvg, ncclMin, ncclMax, ncclProd};
    const auto& [call, send, receive, ranges, no_parts, hint] = collective;
    const ncclDataType_t type = type_of(call);
    // Over one rank every reduction is a copy, and the average of NCCL 2.19 to 2.29.3 can miss the last elements.
    const ncclRedOp_t op = group_.world().size == 1 ? ncclSum : ops[static_cast<std::size_t>(call.op)];
    if (!ranges.empty()) {
      return issue_each(ranges, [&](const Range& one) {
        return ncclAllReduce(one.data, one.data, one.count, type, op, handle, stream);
      });
    }
    switch (call.operation) {
      case Operation::reduce: return ncclReduce(send, receive, call.count, type, op, call.root, handle, stream);
      case Operation::broadcast: return ncclBroadcast(send, receive, call.count, type, call.root, handle, stream);
      case Operation::all_gather: return ncclAllGather(send, receive, call.count, type, handle, stream);
      case Operation::reduce_scatter: return ncclReduceScatter(send, receive, call.count, type, op, handle, stream);
      default: return ncclAllReduce(send, receive, call.count, type, op, handle, stream);
    }
  }

  GroupContext& group_;
  int gpu_;
  std::vector<std::uint8_t> connected_;             // By peer.
  std::optional<Buffer<std::byte, Cuda>> scratch_;  // Optional, so that it can be freed before the final barrier.
  Lockstep lockstep_;
  NcclCommunicator communicator_;
  NcclWatchdog watchdog_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace accel::detail
