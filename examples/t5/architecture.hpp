/// @file
/// T5, under the names that Transformers gives its weights. It has RMS norms, no biases, unscaled attention, and a
/// relative position bias for each stack.
#pragma once

#include <vector>

#include "config.hpp"
#include "model/model.hpp"

namespace seq2seq::t5 {

/// The bucket of each distance of a key from its query, from -max_distance to max_distance. Near distances have a
/// bucket each, and far ones share theirs on a logarithmic scale. A decoder has no buckets for later keys.
std::vector<int> distance_buckets(const Config& config, bool decoder);

/// `positions` is the most tokens in a source or a target.
Architecture architecture_of(const Config& config, int positions);

}  // namespace seq2seq::t5
