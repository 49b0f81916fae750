/// @file
/// Where each parameter's weights are on this rank: in the program's memory or in accel's, whole or in part. The
/// addresses never change. Units whose weights are sharded take turns in the slots.
#pragma once

#include <accel/core/half.hpp>
#include <accel/detail/comm/stream_guard.hpp>
#include <accel/detail/kernels/weights.hpp>
#include <accel/detail/step/gather_plan.hpp>
#include <accel/detail/step/state.hpp>
#include <accel/device/buffer.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class WeightStore {
 public:
  struct Place {
    AnyPointer stored;     ///< What is updated and saved.
    AnyPointer working;    ///< What the model reads, which may be the same.
    bool whole = true;     ///< Otherwise `stored` has only this rank's runs.
    bool sharded = false;  ///< Only the owner of a run may change it.
  };

  /// A collective call. Gives the weights that accel holds their first values, where this rank stores them.
  WeightStore(ProcessGroup<B>& group, const BucketPlan& plan, const Caller& caller)
      : group_(group),
        plan_(plan),
        gathers_(plan, static_cast<std::size_t>(group.rank()), static_cast<std::size_t>(group.size())),
        places_(plan.parameters.size()),
        memory_(plan.sharded ? group.template make_buffer<std::byte>(lay_out(nullptr), caller)
                             : Buffer<std::byte, typename B::Device>(group.device(), lay_out(nullptr))),
        guard_(group) {
    require_usable(plan);
    lay_out(memory_.data());
    for (std::size_t p = 0; p < places_.size(); ++p) {
      if (plan.parameters[p].initial) initialize(p);
    }
  }

  [[nodiscard]] const std::vector<Gather>& gathers() const noexcept { return gathers_.all; }
  [[nodiscard]] const Place& place(std::size_t p) const { return places_[plan_.tied_to[p]]; }

  /// Of one of this rank's runs.
  [[nodiscard]] AnyPointer stored(const Run& run) const {
    return place(run.parameter).stored + (place(run.parameter).whole ? run.offset : run.in_shard);
  }

  /// What ranks must have alike, or null.
  [[nodiscard]] AnyPointer replicated(std::size_t p) const {
    return plan_.in_slot(p) ? AnyPointer() : place(p).whole ? place(p).stored : place(p).working;
  }

  /// By gradient.
  [[nodiscard]] std::vector<WeightInfo> weight_table() const {
    std::vector<WeightInfo> table;
    table.reserve(plan_.gradients.size());
    for (const BucketPlan::GradientInfo& info : plan_.gradients) {
      const Parameter& parameter = plan_.parameters[info.parameter];
      const Place& at = place(info.parameter);
      table.push_back({at.stored, working_copy(info.parameter), parameter.weight_decay.value_or(-1), parameter.lr_scale,
                       at.whole ? WeightInfo::whole : info.own_state});
    }
    return table;
  }

  /// The 16-bit copy of weights that are whole on this rank, or null.
  [[nodiscard]] AnyPointer working_copy(std::size_t p) const {
    return place(p).whole && place(p).working.address != place(p).stored.address ? place(p).working : AnyPointer();
  }

  [[nodiscard]] StateTensor tensor(std::size_t p, std::string name) const {
    const Parameter& parameter = plan_.parameters[p];
    const Place& at = place(p);
    StateTensor tensor = at.sharded ? StateTensor{{std::move(name), parameter.shape, at.stored.type}}
                                    : whole_tensor(std::move(name), parameter.shape, at.stored, false);
    tensor.frozen = parameter.frozen;
    tensor.sharded = at.sharded;
    tensor.exposed = true;
    tensor.strides = parameter.strides;
    if (!at.sharded) return tensor;
    const std::size_t width = size_of(at.stored.type);
    for (const Run& run : gathers_.own[p]) {
      tensor.pieces.push_back({run.offset * width, run.count * width, stored(run).address});
    }
    return tensor;
  }

 private:
  static void require_usable(const BucketPlan& plan) {
    for (const Parameter& p : plan.parameters) {
      require(p.data || p.working_type || element_count(p) == 0, describe_tensor(p),
              " has no data. DataParallel needs the weights' address, or a working_type to hold them in.");
      require(!p.working_copy || (p.data.type == DataType::f32 && is_16_bit(p.working_copy.type)), quote(p.name),
              " has ", accel::name_of(p.data.type), " weights and a working copy in ",
              accel::name_of(p.working_copy.type), ". A working copy is f16 or bf16, of f32 weights.");
      require(!plan.sharded || p.frozen || is_trainable(p.data.type), quote(p.name), " has ",
              accel::name_of(p.data.type), " weights. A sharded run takes f32, f16 or bf16.");
      const float decay = p.weight_decay.value_or(0);
      require(is_finite(decay) && decay >= 0, quote(p.name), " has weight_decay ", decay, ". It must be 0 or more.");
      require(is_finite(p.lr_scale) && p.lr_scale >= 0, quote(p.name), " has lr_scale ", p.lr_scale,
              ". It must be finite, and 0 or more.");
    }
  }

  /// Returns the bytes that it needs at `base`.
  std::size_t lay_out(std::byte* base) {
    const auto take = [base](std::size_t& used, std::size_t count, DataType type) {
      const std::size_t at = std::exchange(used, used + round_up(count * size_of(type), 128));
      return AnyPointer(base == nullptr ? nullptr : base + at, type);
    };
    std::vector<std::size_t> in_unit(plan_.units.size());
    for (std::size_t p = 0; p < places_.size(); ++p) {
      if (plan_.tied_to[p] != p || !plan_.in_slot(p)) continue;
      (void)take(in_unit[plan_.unit_of[p]], element_count(plan_.parameters[p]), working_type(p));
    }
    std::size_t used = place_in_slots(in_unit, plan_.weight_slots);
    for (std::size_t p = 0; p < places_.size(); ++p) {
      const Parameter& one = plan_.parameters[p];
      if (plan_.tied_to[p] != p) continue;
      Place& at = places_[p] = {one.data, one.working_copy ? one.working_copy : one.data};
      if (!one.working_type) continue;
      const std::size_t size = element_count(one);
      const DataType type = stored_type(p);
      at.sharded = plan_.in_slot(p) || (plan_.sharded && !one.frozen);
      at.whole = !plan_.in_slot(p) && (!at.sharded || type == working_type(p));
      at.working = take(plan_.in_slot(p) ? in_unit[plan_.unit_of[p]] : used, size, working_type(p));
      if (at.whole) at.stored = type == working_type(p) ? at.working : take(used, size, type);
    }
    // Shards differ in size from rank to rank. They come last, so that all else has the same place on every rank.
    for (std::size_t p = 0; p < places_.size(); ++p) {
      if (!places_[p].whole) places_[p].stored = take(used, gathers_.own_size(p), stored_type(p));
    }
    return used;
  }

  [[nodiscard]] DataType working_type(std::size_t p) const {
    return plan_.parameters[p].working_type.value_or(DataType::f32);
  }

  [[nodiscard]] DataType stored_type(std::size_t p) const {
    return plan_.parameters[p].frozen ? working_type(p) : DataType::f32;
  }

  void initialize(std::size_t p) {
    constexpr std::size_t most = std::size_t{1} << 16U;
    const StateTensor mine = tensor(p, {});
    const DataType type = mine.header.type;
    const std::size_t width = size_of(type);
    std::vector<float> values;
    std::vector<std::uint16_t> narrow;
    for (const Piece& piece : mine.pieces) {
      for (std::size_t at = 0; at < piece.bytes / width; at += most) {
        values.assign(std::min(most, piece.bytes / width - at), 0);
        plan_.parameters[p].initial(piece.at / width + at, values);
        narrow.resize(type == DataType::f32 ? 0 : values.size());
        for (std::size_t i = 0; i < narrow.size(); ++i) {
          narrow[i] = type == DataType::f16 ? bit_cast<std::uint16_t>(half(values[i]))
                                            : bit_cast<std::uint16_t>(bfloat16(values[i]));
        }
        const void* const from = narrow.empty() ? static_cast<const void*>(values.data()) : narrow.data();
        group_.executor().streams().transfer((AnyPointer(piece.address, type) + at).address, from,
                                             values.size() * width, false);
      }
    }
  }

  ProcessGroup<B>& group_;
  const BucketPlan& plan_;
  GatherPlan gathers_;
  std::vector<Place> places_;  // By parameter. Of tied ones, only the first has one.
  Buffer<std::byte, typename B::Device> memory_;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
