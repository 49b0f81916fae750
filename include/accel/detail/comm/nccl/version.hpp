/// @file
/// Checks the NCCL that is loaded, which need not be the one whose header the program was built with.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/log.hpp>

#include <nccl.h>
#include <string>

static_assert(NCCL_VERSION_CODE >= NCCL_VERSION(2, 14, 0), "accel needs NCCL 2.14 for its non-blocking communicators");

namespace accel::detail {

inline int loaded_nccl_version() noexcept {
  int code = 0;
  (void)ncclGetVersion(&code);  // It fails only for a null pointer.
  return code;
}

inline std::string nccl_version_text(int code) {
  const int major = code < 10000 ? 1000 : 10000;  // Up to 2.8 the minor version had one digit.
  return cat(code / major, '.', code % major / 100, '.', code % 100);
}

/// Refuses an NCCL that cannot work. If `warns`, it also names the known faults of one that mostly does.
inline void check_nccl_version(bool warns) {
  const int code = loaded_nccl_version();
  if (code >= NCCL_VERSION(2, 26, 0)) return;
  const char* const advice = " Install NCCL 2.26 or later, and put it first on LD_LIBRARY_PATH.";
  if (code < NCCL_VERSION(2, 14, 0)) {
    throw DeviceError(cat("NCCL ", nccl_version_text(code), " is loaded, which is too old to be aborted.", advice));
  }
  if (!warns) return;
  warn("NCCL ", nccl_version_text(code), " is loaded. ",
       code < NCCL_VERSION(2, 19, 0)
           ? "It can miss a network error, and can hang when accel aborts it after a rank has failed."
           : "It can crash after a thread that made a collective or marked a gradient ready has ended.",
       code >= NCCL_VERSION(2, 25, 0) ? " It can also hang when accel aborts it after a rank has failed." : "", advice);
}

}  // namespace accel::detail
