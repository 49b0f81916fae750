/// @file
/// The precision that a launcher asks for.
#pragma once

#include <accel/core/element.hpp>

#include <optional>

namespace accel {

/// The precision that `accelerate launch --mixed_precision` or the file in `ACCEL_CONFIG` asks for: f32 (for "no"), f16
/// or bf16. It is empty if neither asks. accel only passes it on, and the program chooses its own types.
std::optional<DataType> offered_precision();

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/launchers/precision-inl.hpp>
#endif
