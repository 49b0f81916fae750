/// @file
/// The GPU backend: one rank for each GPU, as a process or a thread, on any number of hosts. It has one communicator,
/// and ProcessGroup gives it one stream, so all ranks run their collectives in one order.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/detail/comm/nccl/communicator.hpp>
#include <accel/detail/comm/nccl/lockstep.hpp>
#include <accel/detail/comm/nccl/network.hpp>
#include <accel/detail/comm/nccl/placement.hpp>
#include <accel/detail/comm/nccl/watchdog.hpp>
#include <accel/device/cuda/cuda.hpp>

#include <nccl.h>
#include <array>
#include <cstddef>
#include <exception>

namespace accel {

class Nccl {
 public:
  using Device = Cuda;
  static constexpr bool checks_calls = false;
  static constexpr bool spans_hosts = true;

  static detail::DeviceInventory inventory() {
    const detail::GpuInventory found = detail::gpu_inventory(detail::count_gpus_in_child());
    return {.devices = found.gpus, .default_ranks = found.gpus, .gpus = true, .summary = found.summary};
  }

  /// `borrowed` names a communicator that the program already has; see `join`.
  Nccl(detail::Job& job, const GroupOptions& options, ncclComm_t* borrowed = nullptr)
      : job_(job),
        device_(detail::choose_gpu(job.world(), options.gpu)),
        lockstep_(job, detail::survey_ranks(job, device_)),
        communicator_(job, borrowed),
        watchdog_(job, communicator_, device_) {
    if (borrowed == nullptr) communicator_.connect();
    detail::report_nccl_network(job);
  }

  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  ~Nccl() {
    if (std::uncaught_exceptions() > exceptions_ || job_.failure() != nullptr) {
      abort();
    } else {
      // Closing can wait for the other ranks, so one that still needs this rank must hear of it first.
      job_.leave();
      communicator_.borrowed() ? lockstep_.part() : communicator_.close(device_.index());
    }
  }

  [[nodiscard]] const Cuda& device() const noexcept { return device_; }

  void run(const detail::Collective& collective, Cuda::Stream& stream) {
    const detail::Call& call = collective.call;
    if (call.count == 0 || call.operation <= detail::Operation::barrier) return;
    detail::select_gpu(device_.index());  // A lone rank's work goes to the current device, not the communicator's.
    lockstep_.meet(call);
    communicator_.call(call, name_of(call.operation),
                       [&](ncclComm_t handle) { return issue(collective, handle, stream.get()); });
    watchdog_.follow(stream);
    lockstep_.meet(call);
  }

  void check() {
    watchdog_.host_is_active();
    communicator_.check();
  }

  void abort() noexcept { communicator_.abort(); }

 private:
  ncclResult_t issue(const detail::Collective& collective, ncclComm_t handle, cudaStream_t stream) const noexcept {
    constexpr std::array types{ncclFloat32, ncclFloat64, ncclFloat16, ncclBfloat16, ncclInt32, ncclInt64, ncclUint8};
    constexpr std::array ops{ncclSum, ncclAvg, ncclMin, ncclMax, ncclProd};
    const auto& [call, send, receive, ranges, no_parts] = collective;
    const ncclDataType_t type = types[static_cast<std::size_t>(call.type)];
    // Over one rank every reduction is a copy, and the average of NCCL 2.19 to 2.29.3 can miss the last elements.
    const ncclRedOp_t op = job_.world().size == 1 ? ncclSum : ops[static_cast<std::size_t>(call.op)];

    if (!ranges.empty()) {  // A group is one launch, however many ranges it has.
      ncclResult_t result = ncclGroupStart();
      if (result != ncclSuccess) return result;
      for (const auto& [data, count] : ranges) {
        result = ncclAllReduce(data, data, count, type, op, handle, stream);
        if (result != ncclSuccess && result != ncclInProgress) return (void)ncclGroupEnd(), result;
      }
      return ncclGroupEnd();
    }
    switch (call.operation) {
      case detail::Operation::reduce: return ncclReduce(send, receive, call.count, type, op, call.root, handle, stream);
      case detail::Operation::broadcast:
        return ncclBroadcast(send, receive, call.count, type, call.root, handle, stream);
      case detail::Operation::all_gather: return ncclAllGather(send, receive, call.count, type, handle, stream);
      case detail::Operation::reduce_scatter:
        return ncclReduceScatter(send, receive, call.count, type, op, handle, stream);
      default: return ncclAllReduce(send, receive, call.count, type, op, handle, stream);
    }
  }

  detail::Job& job_;
  Cuda device_;
  detail::Lockstep lockstep_;
  detail::NcclCommunicator communicator_;
  detail::NcclWatchdog watchdog_;
  int exceptions_ = std::uncaught_exceptions();
};

static_assert(Backend<Nccl>);

}  // namespace accel
