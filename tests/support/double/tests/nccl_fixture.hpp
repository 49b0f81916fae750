/// @file
/// Communicators for the double's own tests.
#pragma once

#include <nccl.h>

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

#include "fixture.hpp"

namespace double_test {

using Table = std::vector<std::vector<int>>;

inline ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  REQUIRE(ncclCommGetAsyncError(comm, &state) == ncclSuccess);
  return state;
}

inline ncclResult_t settle(ncclComm_t comm) {
  while (state_of(comm) == ncclInProgress) std::this_thread::yield();
  return state_of(comm);
}

ncclResult_t answer_of(auto rank) { return rank % 2 == 0 ? ncclSuccess : ncclInProgress; }

/// Non-blocking communicators on GPUs 0 to size - 1, all driven by the test's thread.
struct Ranks : Fixture {
  explicit Ranks(int size, const std::string& faults = "", int version = 0)
      : Ranks(size, {.nccl = version, .lag_ms = 0, .faults = faults}) {}
  Ranks(int size, const cuda_double::Settings& settings) : Fixture(settings) {
    ncclUniqueId id;
    REQUIRE(ncclGetUniqueId(&id) == ncclSuccess);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    for (int rank = 0; rank < size; ++rank) {
      cudaSetDevice(rank);
      if (rank > 0) make_stream();
      REQUIRE(ncclCommInitRankConfig(&comms.emplace_back(), size, id, rank, &config) == answer_of(rank));
    }
    for (ncclComm_t comm : comms) REQUIRE(settle(comm) == ncclSuccess);
  }
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks() {
    for (ncclComm_t comm : comms) ncclCommAbort(comm);
  }

  void settle_all() const {
    while (!std::ranges::all_of(comms, [](ncclComm_t comm) { return state_of(comm) == ncclSuccess; })) {
      for (ncclComm_t comm : comms) REQUIRE(state_of(comm) != ncclInvalidArgument);
    }
  }

  /// Each rank's buffer after `call(rank, buffer, comm, stream)`.
  template <class T, class Collective>
  std::vector<std::vector<T>> run(std::vector<std::vector<T>> values, Collective call) {
    std::vector<T*> buffers;
    for (std::size_t r = 0; r < comms.size(); ++r) {
      cudaSetDevice(static_cast<int>(r));
      buffers.push_back(upload(values[r], streams[r]));
    }
    for (std::size_t r = 0; r < comms.size(); ++r) REQUIRE(call(r, buffers[r], comms[r], streams[r]) == answer_of(r));
    settle_all();
    for (std::size_t r = 0; r < comms.size(); ++r) values[r] = download(buffers[r], values[r].size(), streams[r]);
    return values;
  }

  std::vector<ncclComm_t> comms;
};

}  // namespace double_test
