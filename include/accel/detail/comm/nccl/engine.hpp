/// @file
/// Issues a group's calls on its own communicator.
#pragma once

#include <accel/detail/comm/collective.hpp>
#include <accel/detail/comm/nccl/communicator.hpp>
#include <accel/detail/comm/nccl/lockstep.hpp>
#include <accel/detail/comm/nccl/network.hpp>
#include <accel/detail/comm/nccl/placement.hpp>
#include <accel/detail/comm/nccl/watchdog.hpp>

#include <nccl.h>
#include <array>
#include <cstddef>
#include <exception>
#include <span>

namespace accel::detail {

class NcclEngine {
 public:
  /// A collective call.
  NcclEngine(GroupContext& group, const Cuda& device, ncclComm_t* borrowed)
      : group_(group),
        gpu_(device.index()),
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
      communicator_.borrowed() ? lockstep_.part() : communicator_.close(gpu_);
    }
  }

  void run(const Collective& collective, Cuda::Stream& stream) {
    const Call& call = collective.call;
    if (call.operation >= Operation::scatter) return lockstep_.meet(call);
    if (call.count == 0 || call.operation <= Operation::barrier) return;
    lockstep_.meet(call);
    launch(call, stream, [&](ncclComm_t handle) { return issue(collective, handle, stream.get()); });
    lockstep_.meet(call);
  }

  void exchange(std::span<const PeerTransfer> transfers, Cuda::Stream& stream) {
    const auto issue_all = [&](ncclComm_t handle) {
      return issue_each(transfers, [&](const PeerTransfer& one) {
        const ncclDataType_t type = type_of(one.call);
        return one.receives ? ncclRecv(one.data, one.call.count, type, one.peer, handle, stream.get())
                            : ncclSend(one.data, one.call.count, type, one.peer, handle, stream.get());
      });
    };
    lockstep_.around(transfers, [&] { launch(transfers[0].call, stream, issue_all); });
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
    const auto& [call, send, receive, ranges, no_parts] = collective;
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
  Lockstep lockstep_;
  NcclCommunicator communicator_;
  NcclWatchdog watchdog_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace accel::detail
