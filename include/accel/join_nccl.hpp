/// @file
/// Makes a ProcessGroup of a communicator that the program already has. It needs no address and no launcher: rank 0
/// tells the others where the control channel is through the communicator itself.
#pragma once

#include <accel/comm/nccl/nccl.hpp>
#include <accel/launch.hpp>

#include <chrono>
#include <cstddef>
#include <span>
#include <utility>

namespace accel {
namespace detail {

/// There is no control channel yet, so this keeps a deadline of its own. Its memory is stream-ordered, because a
/// cudaMalloc could wait for another thread's half of this very broadcast.
inline void broadcast_through(ncclComm_t& communicator, const Cuda& device, std::span<std::byte> bytes,
                              double timeout) {
  const HardExit hard_exit(std::chrono::duration<double>(timeout + 30),
                           "join is stuck inside a blocking NCCL communicator. Does every rank call it?");
  const auto give_up = [&](const auto& error) {
    (void)ncclCommAbort(std::exchange(communicator, nullptr));  // The first error is the one to report.
    throw error;
  };
  Stopwatch clock;
  const auto wait_until = [&](ncclResult_t result, const auto& ready) {
    for (;; sleep_for(200e-6)) {
      if (result == ncclSuccess || result == ncclInProgress) result = state_of(communicator);
      if (result == ncclSuccess && ready()) return;
      if (result != ncclSuccess && result != ncclInProgress) {
        give_up(DeviceError("join could not use its communicator: " + describe(result, communicator)));
      }
      if (clock.seconds() > timeout) {
        give_up(TimeoutError(cat("join waited ", timeout, " s for the communicator's other ranks. All must call it.")));
      }
    }
  };

  Cuda::Stream stream = device.make_stream();
  Cuda::Event done = device.make_event();
  void* memory = nullptr;
  cuda::check(cudaMallocAsync(&memory, bytes.size(), stream.get()), "allocating memory");
  const auto release = [&](void* data) { warn_on_failure(cudaFreeAsync(data, stream.get()), "freeing memory"); };
  const std::unique_ptr<void, decltype(release)> owner(memory, release);

  stream.copy(memory, bytes.data(), bytes.size());
  wait_until(ncclSuccess, [] { return true; });
  wait_until(ncclBroadcast(memory, memory, bytes.size(), ncclUint8, 0, communicator, stream.get()),
             [] { return true; });
  stream.record(done);
  wait_until(ncclSuccess, [&] { return done.done(); });
  stream.copy(bytes.data(), memory, bytes.size());  // Into pageable memory, so it is there on return.
}

}  // namespace detail

/// All of the communicator's ranks call this. Make no other call on it while the group lives. It stays yours to
/// destroy afterwards, unless the job fails: accel must then abort it, which frees it, and sets your variable to null.
[[nodiscard]] inline ProcessGroup<Nccl> join(ncclComm_t& communicator, GroupOptions options = {}) {
  detail::require(communicator != nullptr, "join was given a null ncclComm_t.");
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
  const double timeout = detail::timeout_from(detail::Environment::current(), options.timeout);
  const Membership member{
      .rank = ask(ncclCommUserRank), .size = ask(ncclCommCount), .broadcast = [&](std::span<std::byte> bytes) {
        detail::broadcast_through(communicator, Cuda(gpu), bytes, timeout);
      }};
  return {detail::control_for(member, options), options, &communicator};
}

}  // namespace accel
