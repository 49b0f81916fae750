/// @file
/// What the training tests share: a model whose gradients the test dictates, and ways to look at it.
#pragma once

#include "suite.hpp"

#include <support/captured_log.hpp>

#include <accel/detail/comm/executor.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

namespace test {

using Floats = std::vector<float>;
using Indices = std::vector<std::size_t>;
using Buckets = accel::GradientBuckets<Backend>;
using Ddp = accel::DataParallel<Backend>;
using Pass = accel::BackwardPass<Backend>;

// Made at run time, as -Ofast may fold such constants into anything.
inline const float infinity = accel::detail::bit_cast<float>(accel::detail::opaque_bits<std::uint32_t>(0x7F800000U));
inline const float not_a_number =
    accel::detail::bit_cast<float>(accel::detail::opaque_bits<std::uint32_t>(0x7FC00000U));

/// Whole numbers from -8 to 7, whose small sums are exact in every type.
inline Floats pattern(std::size_t size, const accel::RandomKey& key) {
  const accel::KeyedRandom random(key);
  Floats values(size);
  for (std::size_t i = 0; i < size; ++i) values[i] = static_cast<float>(random.bits(i) % 16) - 8;
  return values;
}

inline Floats times(Floats values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

inline Floats plus(Floats values, const Floats& more) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += more.at(i);
  return values;
}

/// `tolerance` is relative to the largest expected value.
inline void check_close(const Floats& found, const Floats& expected, float tolerance = 1e-6F) {
  REQUIRE(found.size() == expected.size());
  float largest = 0;
  for (const float value : expected) largest = std::max(largest, std::abs(value));
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (accel::detail::is_finite(found[i]) && std::abs(found[i] - expected[i]) <= tolerance * largest) continue;
    FAIL_CHECK("element ", i, " is ", found[i], " instead of ", expected[i]);
    return;
  }
}

/// Device memory of any trainable type, as floats.
template <class T>
Floats read(Group& group, const T* memory, std::size_t size) {
  const auto values = group.to_host(accel::DeviceSpan(memory, size));
  return {values.begin(), values.end()};
}

inline void write(Group& group, float* memory, const Floats& values) {
  group.copy(values, accel::DeviceSpan(memory, values.size()));
}

/// How many collectives this rank has begun.
inline std::uint64_t calls_made(Group& group) { return group.executor().context().position().calls; }

/// The call that comes before a step's first bucket, if there are several.
inline constexpr std::uint64_t ballot = 1;

/// Vectors of weights in device memory, named "p0", "p1" and so on. Edit `parameters` before handing them over.
class Model {
 public:
  std::vector<accel::Parameter> parameters;

  Model(Group& group, const std::vector<Floats>& weights) : group_(group), staging_(group.device(), 0) {
    for (const Floats& values : weights) {
      float* data = weights_.emplace_back(to_device(group, values)).data();
      parameters.push_back({.name = "p" + std::to_string(parameters.size()), .shape = {values.size()}, .data = data});
    }
  }

  static Model zeros(Group& group, const Indices& sizes) {
    std::vector<Floats> weights;
    weights.reserve(sizes.size());
    for (const std::size_t size : sizes) weights.emplace_back(size);
    return {group, weights};
  }

  [[nodiscard]] float* data(std::size_t p = 0) { return weights_.at(p).data(); }
  [[nodiscard]] Floats weights(std::size_t p = 0) const { return group_.to_host(weights_.at(p)); }

  /// Adds into a gradient. Like a kernel, the write is still on the group's stream when this returns.
  template <class T>
  void add(T* gradient, const Floats& values) {
    const Floats sums = plus(read(group_, gradient, values.size()), values);
    if (staging_.size() < sums.size()) staging_ = {group_.device(), sums.size()};
    T* const staged = reinterpret_cast<T*>(staging_.data());
    for (std::size_t i = 0; i < sums.size(); ++i) staged[i] = T(sums[i]);
    group_.stream().copy(gradient, staged, sums.size() * sizeof(T));
  }

  /// A pass whose loss covers `count` items and has these gradients, by parameter. An empty one is left unmarked.
  template <class T = float>
  void backward(const Pass& pass, const std::vector<Floats>& gradients, double count = 1) {
    pass.count(count);
    const float scale = read(group_, pass.loss_scale(), 1)[0];
    for (std::size_t p = gradients.size(); p-- > 0;) {
      if (gradients[p].empty()) continue;
      add(pass.grad<T>(p), times(gradients[p], scale));
      pass.ready(p);
    }
  }

  /// Ends the step without an update, and returns the gradient that an optimizer would get, or nothing on a skip.
  Floats step_for_gradient(Ddp& ddp, std::size_t p = 0) {
    Floats gradient;
    ddp.step([&] { gradient = read(group_, ddp.grad(p), weights_.at(p).size()); });
    return gradient;
  }

 private:
  Group& group_;
  std::vector<DeviceBuffer<float>> weights_;
  accel::PinnedBuffer<float, Group::Device> staging_;
};

inline void check_same_on_all_ranks(Group& group, const Floats& mine) {
  for (const Floats& theirs : group.gather(mine)) CHECK(theirs == mine);
}

}  // namespace test
