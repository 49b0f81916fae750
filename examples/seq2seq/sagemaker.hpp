/// @file
/// How a SageMaker job's channels become this program's inputs.
#pragma once

#include <accel/job/sagemaker.hpp>

#include "options.hpp"

namespace seq2seq {

/// Looks for the data in the training channel, for `test` in the channel `test` or else beside the data, and for
/// `init` in the channel `model`. Absolute paths stay.
void find_inputs(Options& options, const accel::SageMaker& job);

}  // namespace seq2seq
