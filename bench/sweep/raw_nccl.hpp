/// @file
/// NCCL as nccl-tests calls it: a blocking communicator of its own, with none of accel's ordering, checks or watchdog.
#pragma once

#include "../common/internals.hpp"
#include "engine.hpp"

#include <accel/comm/nccl/nccl.hpp>
#include <accel/comm/process_group.hpp>

#include <nccl.h>
#include <array>
#include <utility>

namespace bench {

/// The sweep waits before it changes callers, so the two communicators never have work in flight together.
class RawNccl final : public Caller {
 public:
  explicit RawNccl(accel::ProcessGroup<accel::Nccl>& group) : group_(group) {
    ncclUniqueId id{};
    if (group.is_main()) check(ncclGetUniqueId(&id));
    group.broadcast(std::span(&id, 1));
    check(ncclCommInitRank(&communicator_, group.size(), id, group.rank()));
  }

  RawNccl(const RawNccl&) = delete;
  RawNccl& operator=(const RawNccl&) = delete;

  ~RawNccl() override {
    if (communicator_ != nullptr)
      (void)(std::uncaught_exceptions() > 0 ? ncclCommAbort : ncclCommDestroy)(communicator_);
  }

  void start(const Request& r) override {
    const ncclDataType_t type = types[static_cast<std::size_t>(r.type)];
    const ncclRedOp_t op = ops[static_cast<std::size_t>(r.op)];
    cudaStream_t stream = group_.stream().get();
    switch (r.collective) {
      case Collective::all_reduce:
        return check(ncclAllReduce(r.send, r.receive, r.count, type, op, communicator_, stream));
      case Collective::all_gather: return check(ncclAllGather(r.send, r.receive, r.count, type, communicator_, stream));
      case Collective::reduce_scatter:
        return check(ncclReduceScatter(r.send, r.receive, r.count, type, op, communicator_, stream));
      case Collective::broadcast:
        return check(ncclBroadcast(r.send, r.receive, r.count, type, r.root, communicator_, stream));
      case Collective::reduce:
        return check(ncclReduce(r.send, r.receive, r.count, type, op, r.root, communicator_, stream));
      default:
        begin_group();
        for_each_message(r, group_.rank(), group_.size(), [&](std::byte* data, int peer, bool receives) {
          check(receives ? ncclRecv(data, r.count, type, peer, communicator_, stream)
                         : ncclSend(data, r.count, type, peer, communicator_, stream));
        });
        end_group();
    }
  }

  void begin_group() override { check(ncclGroupStart()); }
  void end_group() override { check(ncclGroupEnd()); }

  void wait() override {
    try {
      group_.synchronize(group_.stream());
    } catch (...) {
      abort();
      throw;
    }
  }

 private:
  static constexpr std::array types{ncclFloat, ncclDouble, ncclHalf, ncclBfloat16, ncclInt32, ncclInt64, ncclUint8};
  static constexpr std::array ops{ncclSum, ncclAvg, ncclMin, ncclMax, ncclProd};

  /// At once, because freeing the sweep's buffers would wait for a kernel that waits for a dead rank.
  void abort() noexcept {
    if (communicator_ != nullptr) (void)ncclCommAbort(std::exchange(communicator_, nullptr));
  }

  void check(ncclResult_t result) {
    if (result == ncclSuccess) return;
    const std::string why = describe(result, communicator_);
    abort();
    throw accel::DeviceError("NCCL, called without accel, failed: " + why);
  }

  accel::ProcessGroup<accel::Nccl>& group_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace bench
