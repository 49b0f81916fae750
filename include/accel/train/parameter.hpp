/// @file
/// How a model is described to accel: names, shapes and borrowed pointers to device memory.
#pragma once

#include <accel/core/error.hpp>
#include <accel/core/view.hpp>

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace accel {

/// Parameters are named by their position in the list. Two with the same `data`, or the same `grad`, are tied: they
/// share one gradient, which is sent when each of them has been marked ready.
struct Parameter {
  std::string name;
  std::vector<std::size_t> shape;
  AnyPointer data = {};                    ///< The weights. accel's optimizers need float; GradientBuckets needs none.
  AnyPointer grad = {};                    ///< Where the gradient is, if not in accel's arena.
  AnyPointer working_copy = {};            ///< A 16-bit copy of float weights, which DataParallel keeps current.
  bool frozen = false;                     ///< Has no gradient and is never updated. See also DataParallel::freeze.
  std::optional<float> weight_decay = {};  ///< In place of the optimizer's.
  float lr_scale = 1;                      ///< A factor on the rate of accel's optimizers.

  /// In place of `data` and `working_copy`: accel holds the weights, so it can shard them, and the model reads them in
  /// this type from DataParallel::weights. Trained ones have floats behind them, and frozen ones do not.
  std::optional<DataType> working_type = {};
  /// Gives such weights their first values, from element `offset` on, in host memory. A rank asks only for the parts
  /// that it stores, so a value must depend on its position alone. Without it they are zero.
  std::function<void(std::size_t offset, std::span<float> values)> initial = {};
  std::optional<std::size_t> tied_to = {};  ///< Ties such weights to those of an earlier parameter.
};

/// State that is not trained, such as batch-norm statistics.
struct Tensor {
  std::string name;
  std::vector<std::size_t> shape;
  AnyPointer data = {};
};

namespace detail {

/// Alone in a list of positions, it stands for all. An empty list, which may have been computed, means none.
inline constexpr std::size_t every_parameter = ~std::size_t{0};

/// "'embedding' [100, 8]".
template <class T>
std::string describe_tensor(const T& tensor) {
  std::string text = quote(tensor.name) + " [";
  for (const std::size_t extent : tensor.shape) text += cat(text.back() == '[' ? "" : ", ", extent);
  return text + ']';
}

template <class T>
std::size_t element_count(const T& tensor) {
  std::size_t count = 1;
  for (const std::size_t extent : tensor.shape) {
    if (__builtin_mul_overflow(count, extent, &count) || count > std::size_t{1} << 48U) {
      throw UsageError(cat(describe_tensor(tensor), " has more than 2^48 elements. Is an extent negative?"));
    }
  }
  return count;
}

}  // namespace detail
}  // namespace accel
