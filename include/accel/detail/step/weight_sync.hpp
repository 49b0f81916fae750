/// @file
/// Keeps this rank's copy of the model current: it makes weights and buffers equal to rank 0's, fetches the weights
/// that other ranks own, and keeps working copies current.
#pragma once

#include <accel/detail/comm/agreement.hpp>
#include <accel/detail/step/non_finite.hpp>
#include <accel/detail/step/weight_gather.hpp>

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
        buffers_(std::move(buffers)),
        store_(group, plan, caller),
        gather_(group, plan, store_, caller),
        targets_(upload(group, store_.weight_table())),
        copies_(upload(group, copy_tiles())),
        gathers_of_(plan.units.size()),
        guard_(group) {
    std::string text;
    for (const Tensor& buffer : buffers_) {
      require(buffer.data || element_count(buffer) == 0, "the buffer ", describe_tensor(buffer),
              " has no data. Give its address.");
      text += cat("buffer ", whole_tensor("", buffer).header.describe(), describe_strides(buffer), '\n');
    }
    require_same(group, "the model", text, caller);
    for (std::size_t g = 0; g < store_.gathers().size(); ++g) {
      if (store_.gathers()[g].unit != no_unit) gathers_of_[store_.gathers()[g].unit].push_back(g);
    }
    for (std::size_t p = 0; p < plan.parameters.size(); ++p) {
      if (plan.unit_of[p] != no_unit && plan.parameters[p].data && !plan.parameters[p].frozen)
        has_own_memory_in_units_ = true;
    }
    for (std::size_t unit = 0; unit <= plan.units.size(); ++unit) arrived_.push_back(group.device().make_event());
  }

  [[nodiscard]] const std::vector<Tensor>& buffers() const noexcept { return buffers_; }
  [[nodiscard]] const WeightStore<B>& store() const noexcept { return store_; }

  /// By gradient, in device memory.
  [[nodiscard]] const WeightInfo* weight_table() const noexcept { return targets_.data(); }

  /// Rank 0 has the last word on all weights but those that accel has divided, which their owners have.
  void broadcast_weights(const Caller& caller) {
    await_all();
    for (std::size_t p = 0; p < plan_.parameters.size(); ++p) {
      if (plan_.tied_to[p] != p || store_.place(p).sharded) continue;
      broadcast(store_.place(p).stored, element_count(plan_.parameters[p]), caller);
    }
    refresh();
  }

  void broadcast_buffers(const Caller& caller) {
    for (const Tensor& buffer : buffers_) broadcast(buffer.data, element_count(buffer), caller);
  }

  /// A collective call, when the stored weights have been replaced.
  void refresh() {
    refresh_copies();
    empty_slots();
    for (std::size_t b = 0; b < plan_.buckets.size() && plan_.sharded; ++b) {
      const auto is_sharded = [this](const Run& run) { return store_.place(run.parameter).sharded; };
      const std::vector<Run>& runs = store_.gathers()[b].runs;
      if (!is_fetched(b) && std::any_of(runs.begin(), runs.end(), is_sharded)) (order(), gather(b));
    }
    await_all();
  }

  void refresh_copies() { group_.stream().for_each_tile(copies_.size(), CopyWeights{copies_.data()}); }

  /// Whether a bucket's weights are gathered when they are used, and not when they are updated.
  [[nodiscard]] bool is_fetched(std::size_t b) const {
    return plan_.sharding == Sharding::weights && plan_.buckets[b].unit != no_unit;
  }

  /// Makes later gathers wait for the work that is now on the compute stream.
  void order() { group_.executor().streams().order(group_.stream(), communication()); }

  /// A collective call, which swaps a bucket's weights with the other ranks.
  void gather(std::size_t b) {
    gather_.run(b);
    communication().record(arrived(plan_.buckets[b].unit));
  }

  /// A collective call, which with `keep` brings a unit's weights into their slot.
  void fetch(std::size_t unit, bool keep) {
    for (const std::size_t g : gathers_of_[unit]) gather_.run(g, keep);
    if (!keep) return;
    communication().record(arrived(unit));
    in_slot_[unit % in_slot_.size()] = unit;
  }

  /// Whether a unit's weights are there, or on their way.
  [[nodiscard]] bool has(std::size_t unit) const {
    return plan_.sharding < Sharding::weights || in_slot_[unit % in_slot_.size()] == unit;
  }
  void empty_slots() noexcept { std::fill(in_slot_.begin(), in_slot_.end(), no_unit); }

  /// These make the compute stream wait for the weights of a unit; for all; and for those that need no scope, because
  /// they are in no unit or in the program's own memory.
  void await(std::size_t unit) {
    if (plan_.sharded) group_.stream().wait(arrived(unit));
  }
  void await_all() {
    if (plan_.sharded) group_.executor().streams().order(communication(), group_.stream());
  }

  void await_unscoped() { has_own_memory_in_units_ ? await_all() : await(no_unit); }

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

 private:
  [[nodiscard]] auto& communication() noexcept { return group_.executor().streams().communication(); }
  [[nodiscard]] auto& arrived(std::size_t unit) { return arrived_[std::min(unit, plan_.units.size())]; }

  void broadcast(AnyPointer data, std::size_t count, const Caller& caller) {
    const Call call{.operation = Operation::broadcast,
                    .type = data.type,
                    .count = count,
                    .purpose = "rank 0's model",
                    .caller = caller};
    group_.executor().enqueue({call, data.address, data.address}, group_.stream());
  }

  [[nodiscard]] std::vector<CopyTile> copy_tiles() const {
    std::vector<CopyTile> tiles;
    for (std::size_t p = 0; p < plan_.parameters.size(); ++p) {
      const AnyPointer copy = store_.working_copy(p);
      const std::size_t size = copy && plan_.tied_to[p] == p ? element_count(plan_.parameters[p]) : 0;
      for (std::size_t at = 0; at < size; at += segment_size) {
        tiles.push_back({std::min(segment_size, size - at), store_.place(p).stored + at, copy + at});
      }
    }
    return tiles;
  }

  ProcessGroup<B>& group_;
  const BucketPlan& plan_;
  std::vector<Tensor> buffers_;
  WeightStore<B> store_;
  WeightGather<B> gather_;
  Buffer<WeightInfo, Device> targets_;
  Buffer<CopyTile, Device> copies_;
  std::vector<std::vector<std::size_t>> gathers_of_;  // By unit.
  std::vector<typename Device::Event> arrived_;       // By unit, and then for the weights in none.
  std::vector<std::size_t> in_slot_ = std::vector<std::size_t>(plan_.weight_slots, no_unit);
  bool has_own_memory_in_units_ = false;
  bool warned_ = false;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
