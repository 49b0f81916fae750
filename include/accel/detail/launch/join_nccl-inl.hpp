/// @file
/// The body of `join` for a communicator.
#pragma once

#include <accel/detail/base/inline.hpp>
#include <accel/detail/comm/executor.hpp>
#include <accel/detail/comm/nccl/communicator.hpp>
#include <accel/detail/launch/plan.hpp>
#include <accel/join_nccl.hpp>

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

namespace accel {

namespace detail {

/// Returns when the call that answered `result` has ended and `ready()` holds. There is no control channel yet, so this
/// keeps a deadline of its own.
template <class Predicate>
void await_communicator(ncclComm_t& communicator, ncclResult_t result, Stopwatch& clock, double timeout,
                        const Predicate& ready) {
  const auto give_up = [&](const auto& error) {
    const HardExit hard_exit(abort_timeout, "NCCL did not abort in time, so the process ends.");
    (void)ncclCommAbort(std::exchange(communicator, nullptr));  // The first error is the one to report.
    throw error;
  };
  for (;; sleep_for(200e-6)) {
    result = state_after(result, communicator);
    if (result == ncclSuccess && ready()) return;
    if (result != ncclSuccess && result != ncclInProgress) {
      give_up(DeviceError("join could not use its communicator: " + describe(result, communicator)));
    }
    if (clock.seconds() > timeout) {
      give_up(TimeoutError(cat("join waited ", timeout, " s for the communicator's other ranks. All must call it.")));
    }
  }
}

/// Its memory is stream-ordered, because a cudaMalloc could wait for another thread's half of this very broadcast.
inline void broadcast_through(ncclComm_t& communicator, const Cuda& device, std::span<std::byte> bytes,
                              double timeout) {
  const HardExit hard_exit(std::chrono::duration<double>(timeout) + abort_timeout,
                           "join is stuck inside a blocking NCCL communicator. Does every rank call it?");
  Cuda::Stream stream = device.make_stream();
  Cuda::Event done = device.make_event();
  void* memory = nullptr;
  cuda::check(cudaMallocAsync(&memory, bytes.size(), stream.get()), "allocating memory");
  const auto release = [&](void* data) { warn_on_failure(cudaFreeAsync(data, stream.get()), "freeing memory"); };
  const std::unique_ptr<void, decltype(release)> owner(memory, release);

  stream.copy(memory, bytes.data(), bytes.size());
  Stopwatch clock;
  await_communicator(communicator,
                     ncclBroadcast(memory, memory, bytes.size(), ncclUint8, 0, communicator, stream.get()), clock,
                     timeout, [] { return true; });
  stream.record(done);
  await_communicator(communicator, ncclSuccess, clock, timeout, [&] { return done.done(); });
  stream.copy(bytes.data(), memory, bytes.size());  // Into pageable memory, so it is there on return.
}

}  // namespace detail

ACCEL_INLINE ProcessGroup<Nccl> join(ncclComm_t& communicator, GroupOptions options) {
  detail::require(communicator != nullptr, "join was given a null ncclComm_t.");
  const double timeout = detail::timeout_from(detail::Environment::current(), options.timeout);
  detail::Stopwatch clock;  // The program's last call on it may be in progress, and any other would then ruin it.
  detail::await_communicator(communicator, ncclSuccess, clock, timeout, [] { return true; });
  const auto ask = [&](auto* question) {
    int answer = 0;
    const ncclResult_t result = question(communicator, &answer);
    if (result == ncclSuccess) return answer;
    throw DeviceError("join could not read its communicator: " + detail::describe(result, communicator));
  };
  const int gpu = ask(ncclCommCuDevice);
  detail::require(options.gpu.value_or(gpu) == gpu, "GroupOptions::gpu is ", options.gpu.value_or(gpu),
                  ", but the communicator is on GPU ", gpu, '.');
  options.gpu = gpu;
  const Membership member{
      .rank = ask(ncclCommUserRank), .size = ask(ncclCommCount), .broadcast = [&](std::span<std::byte> bytes) {
        detail::broadcast_through(communicator, Cuda(gpu), bytes, timeout);
      }};
  return ProcessGroup<Nccl>(
      std::make_shared<detail::CollectiveExecutor<Nccl>>(detail::join_as(member, options), options, &communicator));
}

}  // namespace accel
