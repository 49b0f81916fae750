/// @file
/// The exit statuses by which a rank says that it is not the cause of a job's end.
#pragma once

namespace accel {

/// The exit status of a rank that ended because another rank failed. Look at that rank for the cause.
inline constexpr int exit_other_rank_failed = 69;

/// The exit status of a job that was stopped by a signal and can be resumed. It is not a failure.
inline constexpr int exit_stopped = 75;

}  // namespace accel
