/// @file
/// What a DataParallel asks of a framework that owns the model's tensors, at the moments when that matters.
#pragma once

#include <accel/detail/step/state.hpp>
#include <accel/train/status.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

class ModuleAdapter {
 public:
  /// Before accel reads or writes the model outside a step. The program may have moved or changed its tensors.
  virtual void follow_module() = 0;

  /// The parts of a step, in order. The second is only for the program's own optimizer, after which the
  /// gradients are not cleared: by the next `end_passes` the adapter has written each, or has cleared it.
  virtual void end_passes() = 0;
  virtual void begin_own_update(const StepStatus& status) = 0;
  virtual void end_step() = 0;

  /// Whether passes have left gradients that the program has not dropped.
  [[nodiscard]] virtual bool has_gradients() const = 0;

  /// The TensorHeader::file_type of the buffer at this position.
  [[nodiscard]] virtual std::string_view file_type_of(std::size_t buffer) const = 0;

  /// Adds what a checkpoint must hold beside the weights and buffers.
  virtual void list(State& state) = 0;
  virtual void restored(std::uint64_t steps) = 0;

  /// Throws if a checkpoint would lack something.
  virtual void require_can_save() = 0;

 protected:
  ~ModuleAdapter() = default;
};

/// In these two, `adapter` is null for a model without a framework.
inline void follow_module(ModuleAdapter* adapter) {
  if (adapter != nullptr) adapter->follow_module();
}

inline State buffer_tensors(const std::string& prefix, const std::vector<Tensor>& buffers,
                            const ModuleAdapter* adapter) {
  State state;
  for (const Tensor& buffer : buffers) {
    state.push_back(whole_tensor(prefix, buffer));
    if (adapter != nullptr) state.back().header.file_type = adapter->file_type_of(state.size() - 1);
  }
  return state;
}

/// A framework's header gives these a function `list`, which returns the State of such an object. An optimizer's is
/// empty if it is another module's.
template <class T>
struct ForeignOptimizerState {};
template <class T>
struct ForeignSchedulerState {};

template <class T>
concept ForeignOptimizer = requires { ForeignOptimizerState<T>::list; };
template <class T>
concept ForeignScheduler = requires { ForeignSchedulerState<T>::list; };

}  // namespace accel::detail
