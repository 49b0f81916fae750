/// @file
/// Reads and describes NCCL's results.
#pragma once

#include <accel/detail/base/text.hpp>

#include <nccl.h>
#include <string>
#include <string_view>

namespace accel::detail {

inline std::string describe(ncclResult_t result, ncclComm_t communicator) {
  const std::string_view reason = ncclGetLastError(communicator);
  const bool other_gpu = reason.find("no kernel image") != std::string_view::npos;
  return cat(ncclGetErrorString(result), reason.empty() ? "" : cat(". NCCL's last warning was ", quote(reason)), '.',
             other_gpu ? " This NCCL was not built for this GPU: a V100 needs one built with CUDA 12." : "");
}

inline ncclResult_t state_of(ncclComm_t communicator) noexcept {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = ncclCommGetAsyncError(communicator, &state);
  return asked == ncclSuccess ? state : asked;
}

/// How a call that answered `result` stands now. Success says only that it has begun: ncclCommSplit, for one, gives
/// that answer while it is still in progress.
inline ncclResult_t state_after(ncclResult_t result, ncclComm_t communicator) noexcept {
  const bool begun = result == ncclSuccess || result == ncclInProgress;
  return begun && communicator != nullptr ? state_of(communicator) : result;
}

}  // namespace accel::detail
