/// @file
/// How a SageMaker job's hyperparameters, channels and folders become this program's settings.
#pragma once

#include <accel/job/sagemaker.hpp>

#include <string>
#include <vector>

#include "options.hpp"

namespace seq2seq {

/// Each hyperparameter as `--name=value`.
std::vector<std::string> hyperparameter_flags(const accel::SageMaker& job);

/// Looks for the data in the training channel, for `test` in the channel `test` or else beside the data, and for
/// `init` in the channel `model`. Absolute paths stay.
void find_inputs(Options& options, const accel::SageMaker& job);

}  // namespace seq2seq
