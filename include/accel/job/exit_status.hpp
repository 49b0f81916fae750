/// @file
/// The exit statuses by which a rank says that it is not the cause of a job's end.
#pragma once

namespace accel {

/// A rank's exit status when it ended because another failed. accel's launcher looks past it for the cause.
inline constexpr int exit_other_rank_failed = 69;

/// The exit status of a job that stopped on request and can be resumed. It is no failure.
inline constexpr int exit_stopped = 75;

}  // namespace accel
