/// @file
/// Answers words that the user types, with a saved model.
#pragma once

#include "options.hpp"

namespace seq2seq {

/// Prints `source<TAB>target` for each line of the standard input, and gives the exit status. One CPU rank does it,
/// since others would only wait for the user.
int transcribe(const Options& options);

}  // namespace seq2seq
