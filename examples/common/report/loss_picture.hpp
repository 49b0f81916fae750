/// @file
/// The loss curve as an SVG picture, on a logarithmic axis. Its size does not grow with the number of steps.
#pragma once

#include <span>
#include <string>

namespace seq2seq {

/// `losses[i]` belongs to step i + 1. Those that are not finite and positive are left out.
std::string loss_picture(std::span<const float> losses);

}  // namespace seq2seq
