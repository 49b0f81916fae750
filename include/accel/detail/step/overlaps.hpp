/// @file
/// Refuses a model whose tensors share memory that accel writes, which is what a wrong shape or pointer leads to.
#pragma once

#include <accel/detail/base/sort.hpp>
#include <accel/detail/step/bucket_plan.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace accel::detail {

/// Frozen weights and buffers are only copied whole, so they may be views of one another.
inline void refuse_overlaps(const BucketPlan& plan, std::span<const Tensor> buffers) {
  const std::size_t count = plan.parameters.size();
  std::vector<std::array<std::uintptr_t, 4>> spans;  // Start, end, whose it is, and whether accel writes it.
  const auto add = [&](AnyPointer memory, std::size_t size, std::size_t tensor, bool written) {
    const auto start = reinterpret_cast<std::uintptr_t>(memory.address);
    if (memory && size > 0) spans.push_back({start, start + size * size_of(memory.type), tensor, written ? 1U : 0U});
  };
  for (std::size_t p = 0; p < count; ++p) {
    const Parameter& parameter = plan.parameters[p];
    if (plan.tied_to[p] != p) continue;
    add(parameter.data, element_count(parameter), p, !parameter.frozen);
    add(parameter.working_copy, element_count(parameter), p, true);
    if (!parameter.frozen) add(parameter.grad, element_count(parameter), p, true);
  }
  for (std::size_t b = 0; b < buffers.size(); ++b) add(buffers[b].data, element_count(buffers[b]), count + b, false);
  sort(spans);

  const auto name = [&](std::size_t t) {
    return t < count ? describe_tensor(plan.parameters[t]) : "the buffer " + describe_tensor(buffers[t - count]);
  };
  for (std::size_t i = 1, furthest = 0; i < spans.size(); ++i) {
    const auto& [start, end, tensor, written] = spans[i];
    if (start < spans[furthest][1] && (written != 0 || spans[furthest][3] != 0)) {
      throw UsageError(cat("the memory of ", name(spans[furthest][2]), " runs into that of ", name(tensor),
                           ". Check their shapes and pointers."));
    }
    if (end > spans[furthest][1]) furthest = i;
  }
}

}  // namespace accel::detail
