/// @file
/// The body of `offered_precision`.
#pragma once

#include <accel/detail/base/inline.hpp>
#include <accel/detail/launchers/accelerate.hpp>
#include <accel/job/precision.hpp>

#include <optional>

namespace accel {

ACCEL_INLINE std::optional<DataType> offered_precision() {
  return detail::offered_precision({detail::Environment::current()});
}

}  // namespace accel
