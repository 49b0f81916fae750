/// @file
/// All that the benchmarks use of accel::detail, so that a change there is followed here alone.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/environment.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/json.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/base/parse.hpp>
#include <accel/detail/base/unicode.hpp>
#include <accel/train/parameter.hpp>

#ifdef ACCEL_WITH_NCCL
#include <accel/detail/comm/nccl/result.hpp>
#include <accel/detail/comm/nccl/version.hpp>
#include <accel/detail/device/cuda/stream.hpp>
#include <accel/detail/device/timestamp.hpp>
#include <accel/detail/kernels/fixed_point.hpp>
#include <accel/detail/kernels/hash.hpp>
#include <accel/detail/kernels/optimizers.hpp>
#include <accel/detail/step/upload.hpp>
#endif

namespace bench {

using accel::detail::base_name;
using accel::detail::cat;
using accel::detail::check_errno;
using accel::detail::counted;
using accel::detail::divide_up;
using accel::detail::element_count;
using accel::detail::Environment;
using accel::detail::Fd;
using accel::detail::golden_ratio;
using accel::detail::is_integer;
using accel::detail::is_utf8;
using accel::detail::json_string;
using accel::detail::lower_case;
using accel::detail::mix;
using accel::detail::now;
using accel::detail::parse_number;
using accel::detail::quote;
using accel::detail::read_file;
using accel::detail::require;
using accel::detail::split;
using accel::detail::throw_errno;
using accel::detail::trim;
using accel::detail::warn;
using accel::detail::write_all;

/// The process that was started from outside, as seen from itself or from one of the ranks that it has started.
struct Task {
  bool is_own_rank;   ///< This process is such a rank.
  bool has_launcher;  ///< Otherwise, whether the likes of mpirun or srun started it.
  int ranks;          ///< How many each of a launcher's tasks starts, and 1 without a launcher.
  int place;          ///< Of this process among its task's ranks.
};

Task this_task();

#ifdef ACCEL_WITH_NCCL
using accel::detail::CudaRelease;
using accel::detail::describe;
using accel::detail::loaded_nccl_version;
using accel::detail::nccl_version_text;
using accel::detail::state_after;

/// For timing accel's own kernels.
namespace kernels {
using namespace accel::detail;
}  // namespace kernels
#endif

}  // namespace bench
