/// @file
/// Operations on the CPU, with matrix products by OpenBLAS. They run at once, as the CPU's compute stream does.
#pragma once

#include <accel/device/cpu/cpu.hpp>

#include <memory>

#include "model/operations.hpp"

namespace seq2seq {

/// They take each Matrix in whatever precision it has.
std::unique_ptr<Operations> make_operations(const accel::Cpu& cpu, accel::Cpu::Stream& stream,
                                            accel::DataType precision);

}  // namespace seq2seq
