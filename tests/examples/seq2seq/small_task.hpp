/// @file
/// A few pairs of uneven lengths, and models just large enough to have several heads and layers.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <vector>

#include "seq2seq/architecture.hpp"
#include "t5/architecture.hpp"

namespace seq2seq::test {

/// seq2seq's model; the first T5's; and Flan-T5's, with heads that fit no vector.
enum class Family { plain, t5, flan };
inline constexpr std::array families{Family::plain, Family::t5, Family::flan};

inline Architecture small_architecture(Family family) {
  if (family == Family::plain) {
    return architecture_of({.source_tokens = 9, .target_tokens = 11, .positions = 8, .width = 64, .hidden = 40});
  }
  const bool flan = family == Family::flan;
  return t5::architecture_of({.vocabulary = 11,
                              .width = 24,
                              .hidden = 20,
                              .heads = 2,
                              .head_size = flan ? 6 : 64,
                              .encoder_layers = 2,
                              .decoder_layers = 2,
                              .buckets = 6,
                              .max_distance = 5,
                              .gated = flan,
                              .tied = !flan,
                              .scales_output = !flan},
                             8);
}

inline Pairs small_pairs() {
  Pairs pairs;
  for (const Tokens& source : {Tokens{3, 4, 5, 3}, {6}, {8, 7, 7, 4, 5, 6, 3, 8}, {5, 5}, {7, 3, 6}}) {
    pairs.sources.push_back(source);
  }
  for (const Tokens& target : {Tokens{4, 10}, {3, 5, 6, 7, 8, 9, 4}, {9}, {6, 6, 3}, {10, 8, 7, 5}}) {
    pairs.targets.push_back(target);
  }
  return pairs;
}

inline ModelOptions small_options(accel::DataType precision = accel::DataType::f32, float dropout = 0, int beams = 1) {
  return {
      .precision = precision, .dropout = dropout, .seed = 1, .max_rows = 40, .max_generated = 5, .search = {beams, 7}};
}

using Tensors = std::vector<std::vector<float>>;

inline std::size_t size_of(const accel::Parameter& parameter) {
  return parameter.shape.front() * (parameter.shape.size() > 1 ? parameter.shape.back() : 1);
}

inline float* master_of(const accel::Parameter& parameter) { return static_cast<float*>(parameter.data.address); }

inline Tensors weights_of(const Model& model, Storage& storage) {
  Tensors all;
  for (const auto& parameter : model.parameters()) {
    auto& values = all.emplace_back(size_of(parameter));
    storage.download(values.data(), parameter.data.address, values.size() * sizeof(float));
  }
  return all;
}

/// Fills the working copies too, for a model that has no DataParallel to do so.
inline void set_weights(const Model& model, Storage& storage, const Tensors& all) {
  for (std::size_t p = 0; p < all.size(); ++p) {
    const auto upload_as = [&]<class T>(accel::AnyPointer to, T /*type*/) {
      const std::vector<T> values(all[p].begin(), all[p].end());
      if (to && to.type == accel::data_type<T>) storage.upload(to.address, values.data(), values.size() * sizeof(T));
    };
    upload_as(model.parameters()[p].data, float{});
    upload_as(model.parameters()[p].working_copy, accel::half{});
    upload_as(model.parameters()[p].working_copy, accel::bfloat16{});
  }
}

/// The L2 distance from `expected`, as a share of its L2 norm.
inline double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0, norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual.at(i) - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

}  // namespace seq2seq::test
