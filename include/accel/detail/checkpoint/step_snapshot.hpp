/// @file
/// Lets a rank go back to the end of its last good step when the job has failed. Weights and an optimizer's state are
/// not copied, since only an update changes them, and that runs whole or not at all. What may change at any time is
/// copied at each step's end: buffers, the loss scale, and what the program has declared. A few bytes of each weight
/// tensor are copied too, only to notice a program that has written it since.
#pragma once

#include <accel/detail/checkpoint/contents.hpp>
#include <accel/detail/checkpoint/models.hpp>
#include <accel/detail/kernels/snapshot.hpp>
#include <accel/detail/step/status_feed.hpp>
#include <accel/detail/step/upload.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

namespace accel::detail {

/// Why no rank can save these contents alone, or nothing.
inline std::string why_not_alone(const Contents& contents, int ranks) {
  for (const StateTensor& entry : contents.entries()) {
    if (entry.not_alone) continue;
    const std::string name = quote(entry.header.name);
    if (entry.role == StateTensor::Role::per_rank) return "each rank has its own " + name;
    if (entry.sharded && ranks > 1) return "each rank has only a shard of " + name;
    if (entry.is_programs && entry.role != StateTensor::Role::replicated)
      return name + " was not added with add_replicated";
  }
  return {};
}

template <Backend B>
class StepSnapshot {
  using Device = typename B::Device;

 public:
  struct Restored {
    std::uint64_t steps = 0;
    std::vector<std::string> computed = {};  ///< The result of each entry's `save`.
  };

  StepSnapshot(ProcessGroup<B>& group, const Contents& contents, const Models<B>& models)
      : group_(group),
        entries_(contents.entries()),
        models_(models),
        copy_(group.device(), list_regions()),
        tiles_(group.device(), 0),
        runs_(group.device(), 0),
        states_(upload(group, step_states())),
        state_(group.device(), 1),
        slots_(runs_ahead(group) ? 2 * StepStatsReducer<B>::lag : 1,
               Slot{.memory = std::string(host_bytes_, '\0'),
                    .computed = std::vector<std::string>(captured_.size()),
                    .unheard = std::vector<Unheard>(models.all().size())}),
        guard_(group) {
    plan_copies();
  }

  /// When the run has made so many steps. It allocates nothing, unless one of the program's functions does.
  void take(std::uint64_t steps) {
    Slot& slot = slots_[steps % slots_.size()];
    slot.steps = 0;
    for (const Region& region : host_regions_)
      std::memcpy(slot.memory.data() + region.at, region.address, region.bytes);
    for (std::size_t i = 0; i < captured_.size(); ++i) slot.computed[i] = entries_[captured_[i]].save();
    std::uint64_t checked_calls = 0;
    for (std::size_t m = 0; m < slot.unheard.size(); ++m) {
      slot.unheard[m] = models_.all()[m].ddp->feed().unheard();
      checked_calls = std::max(checked_calls, models_.all()[m].ddp->engine().calls_at_finish());
    }
    slot.accumulating = models_.are_accumulating();
    slot.rewrites = rewrites();
    slot.steps = steps;

    const bool is_checked = checked_calls == group_.executor().job().calls().log().size();
    const int* const failed = is_checked ? nullptr : group_.executor().streams().failure_flag();
    auto& stream = group_.stream();
    stream.for_each(1, BeginSnapshot{state_.data(), steps, states_.data(), states_.size(), failed});
    if (runs_.size() > 0) stream.for_each(runs_.size(), SnapshotBytes{state_.data(), runs_.data()});
    if (tiles_.size() > 0) stream.for_each_tile(tiles_.size(), SnapshotWords{state_.data(), tiles_.data()});
  }

  /// Puts the copies back, within Streams::alone. Throws a UsageError that says why, if that would make no whole step.
  [[nodiscard]] Restored restore() {
    const std::uint64_t steps = group_.to_host(state_)[0].steps;
    if (steps == 0) return {};
    Slot& slot = slots_[steps % slots_.size()];
    require(slot.steps == steps, "it had run too far ahead of its device");
    require(slot.rewrites == rewrites(), "sync_weights() had been called since the end of the step");
    require(!slot.accumulating, "a model had gradients that its step had yet to apply");
    for (const auto& model : models_.all()) require(!model.ddp->engine().is_updating(), "an update was cut off");
    for (const bool samples : {true, false}) {
      for (const Region& region : host_regions_) {
        if (region.is_sample == samples) go_back(region, slot.memory.data() + region.at, true);
      }
      for (const Region& region : device_regions_) {
        if (region.is_sample == samples) go_back(region, copy_.data() + region.at, false);
      }
    }
    for (std::size_t m = 0; m < slot.unheard.size() && has_own_state(); ++m) {
      models_.all()[m].ddp->feed().pass_on(slot.unheard[m]);
    }
    Restored restored{steps, std::vector<std::string>(entries_.size())};
    for (std::size_t e = 0, i = 0; e < entries_.size(); ++e) {
      const bool was_captured = i < captured_.size() && captured_[i] == e;
      if (entries_[e].save && !entries_[e].not_alone)
        restored.computed[e] = was_captured ? slot.computed[i++] : entries_[e].save();
    }
    return restored;
  }

  /// Whether the program has state that it may bring up to date between an update and `after`.
  [[nodiscard]] bool has_own_state() const {
    return std::any_of(entries_.begin(), entries_.end(), [](const StateTensor& entry) { return entry.is_programs; });
  }

 private:
  using Unheard = typename StatusFeed<B>::Unheard;

  struct Region {
    char* address;
    std::size_t bytes;
    std::size_t at;  ///< In the copy.
    std::size_t entry;
    bool is_sample;
  };

  /// The host's part of a snapshot. A host that runs ahead of its device keeps several, and the device picks one.
  struct Slot {
    std::uint64_t steps = 0;
    std::string memory;
    std::vector<std::string> computed;
    std::vector<Unheard> unheard;  ///< By model.
    bool accumulating = false;
    std::uint64_t rewrites = 0;
  };

  static constexpr std::size_t short_run = SnapshotBytes::usual_bytes;

  static bool runs_ahead([[maybe_unused]] ProcessGroup<B>& group) {
    if constexpr (Device::host_memory) return !group.stream().is_inline();
    return true;
  }

  /// An aborted broadcast leaves garbage, which the samples could miss.
  [[nodiscard]] std::uint64_t rewrites() const noexcept {
    std::uint64_t sum = 0;
    for (const auto& model : models_.all()) sum += model.ddp->engine().rewrites();
    return sum;
  }

  /// Returns the bytes of the device's copy.
  std::size_t list_regions() {
    std::size_t device_bytes = 0;
    for (std::size_t e = 0; e < entries_.size(); ++e) {
      const StateTensor& entry = entries_[e];
      const auto add = [&](void* address, std::size_t bytes, bool is_sample) {
        if (bytes == 0) return;
        std::size_t& used = entry.on_host ? host_bytes_ : device_bytes;
        (entry.on_host ? host_regions_ : device_regions_)
            .push_back({static_cast<char*>(address), bytes, used, e, is_sample});
        used += round_up(bytes, short_run);
      };
      add(entry.source.address, entry.source.bytes, false);
      if (entry.save && entry.on_host && entry.source.bytes == 0) captured_.push_back(e);
      if (entry.role != StateTensor::Role::trained && !entry.exposed) {
        for (const Piece& piece : entry.pieces) add(piece.address, piece.bytes, false);
      }
      const std::size_t samples = entry.exposed && !entry.pieces.empty()
                                      ? std::min<std::size_t>(3, divide_up(entry.header.bytes(), short_run))
                                      : 0;
      for (std::size_t i = 0; i < samples; ++i) {
        const Piece& piece = entry.pieces[(entry.pieces.size() - 1) * i / 2];
        const std::size_t bytes = std::min(short_run, piece.bytes);
        add(static_cast<char*>(piece.address) + (piece.bytes - bytes) * i / 2, bytes, true);
      }
    }
    return device_bytes;
  }

  [[nodiscard]] std::vector<const StepState*> step_states() const {
    std::vector<const StepState*> states;
    for (const auto& model : models_.all()) states.push_back(model.ddp->step_state());
    return states;
  }

  void plan_copies() {
    std::vector<CopyTile> tiles;
    std::vector<SnapshotBytes::Run> runs;
    for (const Region& region : device_regions_) {
      char* const to = copy_.data() + region.at;
      const bool has_words = region.bytes > 8 * short_run && reinterpret_cast<std::uintptr_t>(region.address) % 4 == 0;
      const std::size_t words = has_words ? region.bytes / 4 : 0;
      for (std::size_t at = 0; at < words; at += segment_size) {
        tiles.push_back({std::min(segment_size, words - at),
                         {region.address + 4 * at, DataType::f32},
                         {to + 4 * at, DataType::f32}});
      }
      for (std::size_t at = 4 * words; at < region.bytes; at += short_run) {
        runs.push_back({region.address + at, to + at, std::min(short_run, region.bytes - at)});
      }
    }
    tiles_ = upload(group_, tiles);
    runs_ = upload(group_, runs);
  }

  void go_back(const Region& region, const char* copy, bool on_host) {
    const auto move = [&](void* to, const void* from, bool to_host) {
      on_host ? (void)std::memcpy(to, from, region.bytes)
              : group_.executor().streams().transfer(to, from, region.bytes, to_host);
    };
    std::string then(region.bytes, '\0');
    move(then.data(), copy, true);
    if (!region.is_sample) return move(region.address, then.data(), false);
    std::string now(region.bytes, '\0');
    move(now.data(), region.address, true);
    if (now == then) return;
    const std::string& name = entries_[region.entry].header.name;
    require(!name.ends_with("accel/updates"), "a model had been updated, but after() had not been called yet");
    throw UsageError(cat("the program had changed ", quote(name), " since the end of its step"));
  }

  ProcessGroup<B>& group_;
  const std::vector<StateTensor>& entries_;
  const Models<B>& models_;
  std::vector<Region> host_regions_;
  std::vector<Region> device_regions_;
  std::size_t host_bytes_ = 0;
  std::vector<std::size_t> captured_;  // The entries whose `save` is called at each step's end.
  Buffer<char, Device> copy_;
  Buffer<CopyTile, Device> tiles_;
  Buffer<SnapshotBytes::Run, Device> runs_;
  Buffer<const StepState*, Device> states_;
  Buffer<SnapshotState, Device> state_;
  std::vector<Slot> slots_;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
