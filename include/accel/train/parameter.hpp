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

/// Describes one tensor of a model's weights. A model is a list of these in the order of the forward pass, and other
/// calls name a parameter by its position in that list. All pointers are borrowed, and point to device memory.
///
/// Two parameters with the same `data`, or the same `grad`, are tied. They share one gradient, which is sent when
/// `ready` has been called for each of them.
struct Parameter {
  std::string name;                ///< Its name in messages and files.
  std::vector<std::size_t> shape;  ///< Its size in each dimension.
  AnyPointer data = {};            ///< The weights. accel's optimizers need floats. GradientBuckets does not need this.
  AnyPointer grad = {};            ///< The gradient, if you keep it yourself. Otherwise accel allocates it.
  AnyPointer working_copy = {};    ///< A 16-bit copy of float weights, which DataParallel keeps up to date.
  /// It has no gradient and is never updated. To freeze it only for a while, use DataParallel::freeze.
  bool frozen = false;
  std::optional<float> weight_decay = {};  ///< Its own weight decay, in place of the optimizer's.
  float lr_scale = 1;                      ///< A factor on its learning rate in accel's optimizers.

  /// Set this in place of `data` and `working_copy` to let accel hold the weights, so that it can shard them. The model
  /// then reads them in this type from DataParallel::weights. Unless they are frozen, accel also keeps them as floats.
  std::optional<DataType> working_type = {};
  /// Gives weights that accel holds their first values, by filling `values`, in host memory, with the elements from
  /// `offset` on. A rank asks only for the parts that it stores, so a value must depend on its position alone. Without
  /// this function, the weights start at zero.
  std::function<void(std::size_t offset, std::span<float> values)> initial = {};
  /// Ties weights that accel holds to those of the earlier parameter at this position.
  std::optional<std::size_t> tied_to = {};

  /// The stride of each dimension, in elements, for memory that is not row-major, such as channels-last. There may be
  /// no gaps. The gradient and the optimizer's state are laid out alike, and files are always row-major.
  std::vector<std::size_t> strides = {};
};

/// Describes state that is not trained, such as batch-norm statistics. PyTorch calls it a buffer.
struct Tensor {
  std::string name;                       ///< Its name in messages and files.
  std::vector<std::size_t> shape;         ///< Its size in each dimension.
  AnyPointer data = {};                   ///< The values, in device memory. They are borrowed.
  std::vector<std::size_t> strides = {};  ///< As Parameter::strides.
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
