/// @file
/// All that the benchmarks use of accel::detail, so that a change there is followed here alone.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/json.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/base/parse.hpp>
#include <accel/detail/control/call.hpp>
#include <accel/train/parameter.hpp>

#ifdef ACCEL_WITH_NCCL
#include <accel/detail/comm/nccl/result.hpp>
#include <accel/detail/comm/nccl/version.hpp>
#include <accel/detail/device/cuda/stream.hpp>
#include <accel/detail/kernels/fixed_point.hpp>
#include <accel/detail/kernels/hash.hpp>
#include <accel/detail/kernels/optimizers.hpp>
#include <accel/detail/kernels/timestamp.hpp>
#include <accel/detail/step/upload.hpp>
#endif

namespace bench {

using accel::detail::base_name;
using accel::detail::Call;
using accel::detail::cat;
using accel::detail::counted;
using accel::detail::divide_up;
using accel::detail::element_count;
using accel::detail::Fd;
using accel::detail::golden_ratio;
using accel::detail::is_integer;
using accel::detail::json_string;
using accel::detail::mix;
using accel::detail::now;
using accel::detail::Operation;
using accel::detail::parse_number;
using accel::detail::quote;
using accel::detail::require;
using accel::detail::throw_errno;
using accel::detail::write_all;

/// Whether another launcher, such as mpirun, made this process a rank.
bool has_outside_launcher();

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
