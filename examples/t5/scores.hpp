/// @file
/// The two usual scores of translations, from 0 to 100, over a whole test set with one reference for each prediction.
/// They follow the defaults of sacreBLEU.
#pragma once

#include <string>
#include <vector>

namespace seq2seq::t5 {

using Texts = std::vector<std::string>;

/// Word n-grams up to 4, with the `13a` tokenizer and exponential smoothing.
double bleu(const Texts& predictions, const Texts& references);

/// Character n-grams up to 6, without spaces, and with recall weighing twice as much as precision.
double chrf(const Texts& predictions, const Texts& references);

}  // namespace seq2seq::t5
