/// @file
/// What nccl-tests calls the types and reductions, in the order of accel's enumerations.
#pragma once

#include "../common/internals.hpp"

#include <array>

namespace bench {

inline constexpr std::array type_names{"float", "double", "half", "bfloat16", "int32", "int64", "uint8"};
inline constexpr std::array op_names{"sum", "avg", "min", "max", "prod"};

}  // namespace bench
