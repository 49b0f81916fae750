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
#include <string_view>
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

  /// In elements, for memory that is not row-major, such as channels-last. The gradient and any optimizer's state are
  /// laid out alike, with no gaps. Files are always row-major.
  std::vector<std::size_t> strides = {};
};

/// State that is not trained, such as batch-norm statistics.
struct Tensor {
  std::string name;
  std::vector<std::size_t> shape;
  AnyPointer data = {};
  std::vector<std::size_t> strides = {};  ///< As a Parameter's.

  // The rest is for accel itself.

  std::string_view file_type = {};  ///< See TensorHeader.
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

/// " with strides 1 100", or nothing.
template <class T>
std::string describe_strides(const T& tensor) {
  std::string text = tensor.strides.empty() ? "" : " with strides";
  for (const std::size_t stride : tensor.strides) text += cat(' ', stride);
  return text;
}

/// Throws unless the strides, if there are any, give each place in the tensor's memory to one element.
template <class T>
void require_dense(const T& tensor) {
  if (tensor.strides.empty()) return;
  const std::size_t count = element_count(tensor);
  std::size_t covered = 1;  // The elements of the innermost dimensions, which are found one by one.
  for (std::size_t round = 0; round < tensor.shape.size() && tensor.strides.size() == tensor.shape.size(); ++round) {
    for (std::size_t d = 0; d < tensor.shape.size(); ++d) covered *= tensor.strides[d] == covered ? tensor.shape[d] : 1;
  }
  require(tensor.strides.size() == tensor.shape.size() && (covered == count || count == 0), describe_tensor(tensor),
          describe_strides(tensor), " is not dense. Give a stride for each dimension, in elements, with no gaps.");
}

}  // namespace detail
}  // namespace accel
