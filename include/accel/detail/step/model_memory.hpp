/// @file
/// Refuses tensors that share memory that accel writes, which is what a wrong shape or pointer leads to. Two models
/// may have weights in common, and may take turns with one array of gradients.
#pragma once

#include <accel/detail/base/sort.hpp>
#include <accel/detail/step/bucket_plan.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace accel::detail {

class ModelMemory {
 public:
  /// `models` lists those of this rank, in all of its groups.
  ModelMemory(std::vector<ModelMemory*>& models, const BucketPlan& plan, std::span<const Tensor> buffers)
      : models_(models) {
    list_spans(plan, buffers);
    refuse_own_overlaps();
    for (ModelMemory* other : models) {
      if (shares_gradients_with(*other)) sharers_.push_back(other);
    }
    for (ModelMemory* other : sharers_) {
      other->sharers_.push_back(this);
      other->release_gradients();  // A new model clears them, as after a trial pass.
    }
    models.push_back(this);
  }

  ModelMemory(const ModelMemory&) = delete;
  ModelMemory& operator=(const ModelMemory&) = delete;

  ~ModelMemory() {
    std::erase(models_, this);
    for (ModelMemory* other : sharers_) std::erase(other->sharers_, this);
  }

  /// From a step's first pass until the gradients are cleared.
  void hold_gradients() {
    for (const ModelMemory* other : sharers_) {
      require(!other->holds_gradients_, "two models have their gradients in the same memory, and a pass of one began ",
              "in a step of the other. Give each its own, or finish that step first.");
    }
    holds_gradients_ = true;
  }
  void release_gradients() noexcept { holds_gradients_ = false; }

 private:
  /// Frozen weights and buffers are only copied whole, so they may be views of one another.
  enum Use : std::uintptr_t { copied, updated, gradient };
  using Span = std::array<std::uintptr_t, 4>;  // Start, end, place in names_, and Use.

  void list_spans(const BucketPlan& plan, std::span<const Tensor> buffers) {
    const auto add = [&](AnyPointer memory, std::size_t size, Use use) {
      const auto start = reinterpret_cast<std::uintptr_t>(memory.address);
      if (memory && size > 0) spans_.push_back({start, start + size * size_of(memory.type), names_.size() - 1, use});
    };
    for (std::size_t p = 0; p < plan.parameters.size(); ++p) {
      const Parameter& parameter = plan.parameters[p];
      if (plan.tied_to[p] != p) continue;
      names_.push_back(describe_tensor(parameter));
      add(parameter.data, element_count(parameter), parameter.frozen ? copied : updated);
      add(parameter.working_copy, element_count(parameter), updated);
      if (!parameter.frozen) add(parameter.grad, element_count(parameter), gradient);
    }
    for (const Tensor& buffer : buffers) {
      names_.push_back("the buffer " + describe_tensor(buffer));
      add(buffer.data, element_count(buffer), copied);
    }
    sort(spans_);
  }

  [[noreturn]] static void refuse(const std::string& first, const std::string& second) {
    throw UsageError(cat("the memory of ", first, " runs into that of ", second, ". Check their shapes and pointers."));
  }

  void refuse_own_overlaps() const {
    for (std::size_t i = 1, furthest = 0; i < spans_.size(); ++i) {
      const auto& [start, end, tensor, use] = spans_[i];
      if (start < spans_[furthest][1] && (use != copied || spans_[furthest][3] != copied)) {
        refuse(names_[spans_[furthest][2]], names_[tensor]);
      }
      if (end > spans_[furthest][1]) furthest = i;
    }
  }

  /// Throws if a gradient of either lies in anything else of the other.
  [[nodiscard]] bool shares_gradients_with(const ModelMemory& other) const {
    bool shares = false;
    std::size_t first = 0;  // The other's spans before it end before all that are still to come.
    for (const auto& [start, end, tensor, use] : spans_) {
      while (first < other.spans_.size() && other.spans_[first][1] <= start) ++first;
      for (std::size_t i = first; i < other.spans_.size() && other.spans_[i][0] < end; ++i) {
        const Span& its = other.spans_[i];
        if (its[1] <= start || (use != gradient && its[3] != gradient)) continue;
        if (use != its[3]) refuse(names_[tensor], "another model's " + other.names_[its[2]]);
        shares = true;
      }
    }
    return shares;
  }

  std::vector<ModelMemory*>& models_;
  std::vector<std::string> names_;
  std::vector<Span> spans_;  // Ascending.
  std::vector<ModelMemory*> sharers_;
  std::atomic<bool> holds_gradients_ = false;
};

}  // namespace accel::detail
