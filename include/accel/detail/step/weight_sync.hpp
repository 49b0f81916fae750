/// @file
/// Keeps this rank's copy of the model current: it makes weights and buffers equal to rank 0's, fetches the weights
/// that other ranks have updated, and keeps working copies current.
#pragma once

#include <accel/detail/comm/agreement.hpp>
#include <accel/detail/kernels/weights.hpp>
#include <accel/detail/step/bucket_ranges.hpp>
#include <accel/detail/step/non_finite.hpp>
#include <accel/detail/step/upload.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace accel::detail {

template <Backend B>
class WeightSync {
  using Device = typename B::Device;

 public:
  WeightSync(ProcessGroup<B>& group, const BucketPlan& plan, std::vector<Tensor> buffers, const Caller& caller)
      : group_(group),
        plan_(plan),
        caller_(caller),
        buffers_(std::move(buffers)),
        targets_(upload(group, targets())),
        copies_(upload(group, copied_segments())),
        parts_(weight_parts()),
        gathered_(group.device(), plan.sharded && parts_.empty() ? plan.largest_wire_size() : 0),
        guard_(group) {
    std::string text;
    for (const Tensor& buffer : buffers_) {
      require(buffer.data || element_count(buffer) == 0, "the buffer ", describe_tensor(buffer),
              " has no data. Give its address.");
      text += cat("buffer ", describe_tensor(buffer), ' ', accel::name_of(buffer.data.type), '\n');
    }
    require_same(group, "the model", text, caller);
  }

  [[nodiscard]] const std::vector<Tensor>& buffers() const noexcept { return buffers_; }

  /// By gradient, followed by those of the frozen parameters.
  [[nodiscard]] const WeightInfo* weight_table() const noexcept { return targets_.data(); }

  /// On idle streams, when the plan's frozen gradients have changed.
  void follow_plan() { parts_ = weight_parts(); }

  void broadcast_weights(const Caller& caller) {
    for (std::size_t p = 0; p < plan_.parameters.size(); ++p) {
      if (plan_.tied_to[p] == p) broadcast(plan_.parameters[p], caller);
    }
    refresh_copies();
  }

  void broadcast_buffers(const Caller& caller) {
    for (const Tensor& buffer : buffers_) broadcast(buffer, caller);
  }

  /// After a step that overflowed, whose passes may have spoilt a running statistic. It makes the host wait.
  void warn_of_non_finite_buffers(std::uint64_t step) {
    std::string chunk;
    for (const Tensor& buffer : buffers_) {
      const std::size_t bytes = is_integer(buffer.data.type) ? 0 : element_count(buffer) * size_of(buffer.data.type);
      for (std::size_t at = 0; at < bytes && !warned_; at += chunk.size()) {
        chunk.resize(std::min(bytes - at, std::size_t{1} << 20U));
        group_.executor().streams().transfer(chunk.data(), static_cast<const char*>(buffer.data.address) + at,
                                             chunk.size(), true);
        warned_ = (non_finite_in(chunk, buffer.data.type) & (has_nan | has_infinity)) != 0;
        if (!warned_) continue;
        warn(group_.who(), ": the buffer ", quote(buffer.name), " is not finite. Step ", step,
             " was skipped, but that does not undo what its passes wrote.");
      }
    }
  }

  void refresh_copies() {
    group_.stream().for_each_tile(copies_.size(), RefreshCopies{copies_.data(), targets_.data()});
  }

  /// In a sharded run, swaps a bucket's updated weights with the other ranks. `table` is the device's segments.
  void gather(const BucketPlan::Bucket& bucket, const Segment* table) {
    auto& stream = group_.stream();
    const std::size_t owned = bucket.own_last - bucket.own_first;
    const Call call{.operation = Operation::all_gather,
                    .type = DataType::f32,
                    .count = bucket.wire_size / static_cast<std::size_t>(group_.size()),
                    .purpose = "updated weights",
                    .caller = caller_};
    if (!parts_.empty()) {
      const Parts& parts = parts_[static_cast<std::size_t>(&bucket - plan_.buckets.data())];
      return group_.executor().enqueue({.call = call, .parts = &parts}, stream);
    }
    float* const wire = gathered_.data();
    stream.for_each_tile(owned, PackWeights{table + bucket.own_first, targets_.data(), wire});
    group_.executor().enqueue({call, wire + static_cast<std::size_t>(group_.rank()) * call.count, wire}, stream);
    stream.for_each_tile(bucket.last - bucket.first - owned, UnpackWeights{table + bucket.first, targets_.data(), wire,
                                                                           bucket.own_first - bucket.first, owned});
  }

 private:
  /// None unless the backend can gather the weights in place, and nothing else need be done to them.
  [[nodiscard]] std::vector<Parts> weight_parts() const {
    bool in_place = TakesParts<B> && plan_.sharded;
    for (const auto& info : plan_.gradients) {
      const Parameter& parameter = plan_.parameters[info.parameter];
      in_place = in_place && parameter.data.type == DataType::f32 && !parameter.working_copy;
    }
    if (!in_place) return {};
    return bucket_parts(plan_, static_cast<std::size_t>(group_.size()), [this](const Segment& segment) {
      return plan_.parameters[plan_.gradients[segment.tensor].parameter].data + segment.offset;
    });
  }

  template <class T>
  void broadcast(const T& tensor, const Caller& caller) {
    const Call call{.operation = Operation::broadcast,
                    .type = tensor.data.type,
                    .count = element_count(tensor),
                    .purpose = "rank 0's model",
                    .caller = caller};
    group_.executor().enqueue({call, tensor.data.address, tensor.data.address}, group_.stream());
  }

  [[nodiscard]] std::vector<const Parameter*> distinct() const {
    std::vector<const Parameter*> list;
    list.reserve(plan_.parameters.size());
    for (const auto& info : plan_.gradients) list.push_back(&plan_.parameters[info.parameter]);
    for (std::size_t p = 0; p < plan_.parameters.size(); ++p) {
      if (plan_.parameters[p].frozen && plan_.tied_to[p] == p) list.push_back(&plan_.parameters[p]);
    }
    return list;
  }

  [[nodiscard]] std::vector<WeightInfo> targets() const {
    std::vector<WeightInfo> list;
    for (const Parameter* p : distinct()) {
      require(p->data || element_count(*p) == 0, describe_tensor(*p),
              " has no data. DataParallel needs the weights' address.");
      require(!p->working_copy || (p->data.type == DataType::f32 && is_16_bit(p->working_copy.type)), quote(p->name),
              " has ", accel::name_of(p->data.type), " weights and a working copy in ",
              accel::name_of(p->working_copy.type), ". A working copy is f16 or bf16, of f32 weights.");
      require(!plan_.sharded || p->frozen || is_trainable(p->data.type), quote(p->name), " has ",
              accel::name_of(p->data.type), " weights. A sharded run takes f32, f16 or bf16.");
      const float decay = p->weight_decay.value_or(0);
      require(is_finite(decay) && decay >= 0, quote(p->name), " has weight_decay ", decay, ". It must be 0 or more.");
      require(is_finite(p->lr_scale) && p->lr_scale >= 0, quote(p->name), " has lr_scale ", p->lr_scale,
              ". It must be finite, and 0 or more.");
      list.push_back({p->data, p->working_copy, p->weight_decay.value_or(-1), p->lr_scale});
    }
    return list;
  }

  [[nodiscard]] std::vector<Segment> copied_segments() const {
    std::vector<Segment> segments;
    std::uint32_t target = 0;
    for (const Parameter* parameter : distinct()) {
      const std::size_t size = parameter->working_copy ? element_count(*parameter) : 0;
      for (std::size_t at = 0; at < size; at += segment_size) {
        segments.push_back({nullptr, at, 0, 0, target, static_cast<std::uint32_t>(std::min(segment_size, size - at))});
      }
      ++target;
    }
    return segments;
  }

  ProcessGroup<B>& group_;
  const BucketPlan& plan_;
  Caller caller_;
  std::vector<Tensor> buffers_;
  Buffer<WeightInfo, Device> targets_;
  Buffer<Segment, Device> copies_;
  std::vector<Parts> parts_;  // By bucket.
  Buffer<float, Device> gathered_;
  bool warned_ = false;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
