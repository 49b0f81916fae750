/// @file
/// Turns a list of parameters into what a step runs on: slots (distinct gradients, in backward order), cut into
/// segments (the tiles of the kernels), grouped into buckets. Segments start at fixed offsets of their tensors, so
/// neither the bucket size nor any address changes the arithmetic. Pure host code, run once.
#pragma once

#include <accel/core/error.hpp>
#include <accel/train/parameter.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace accel {

struct BucketOptions {
  std::optional<std::size_t> bytes = {};  ///< Of a bucket on the wire. By default 25 MiB on GPUs and 1 MiB on CPUs.
  std::size_t first_bytes = std::size_t{1} << 20U;  ///< The first is small, to get the wire going early.
  DataType gradient_type = DataType::f32;           ///< Of accel's arena: f32, f16 or bf16.
  std::optional<DataType> wire_type = {};           ///< Send float gradients as f16 or bf16.
  /// Every parameter's position, in the order in which the backward pass finishes them. By default, last to first.
  std::vector<std::size_t> backward_order = {};
};

namespace detail {

/// A run of one slot's elements, as kernels see it.
struct Segment {
  void* gradient;
  std::size_t offset;  ///< In the slot.
  std::size_t wire;    ///< In its bucket's wire buffer.
  std::size_t state;   ///< In its owner's arrays of optimizer state.
  std::uint32_t slot;
  std::uint32_t size;
};

/// DataParallel's options that change how buckets are reduced.
struct Reduction {
  bool sharded = false;
  bool fixed_point = false;
};

class Layout {
 public:
  static constexpr std::size_t no_slot = SIZE_MAX;
  static constexpr std::size_t segment_size = 8192;
  static constexpr std::size_t slot_alignment = 32;

  struct Slot {
    std::size_t parameter;  ///< The first of its aliases.
    std::size_t aliases;
    std::size_t size;
    AnyPointer gradient;
  };

  struct Bucket {
    std::size_t first;  ///< Segments.
    std::size_t last;
    std::size_t flat_size;      ///< Elements, with each segment rounded up to `slot_alignment`.
    std::size_t own_first = 0;  ///< The segments that this rank updates. `cut_shards` fills these in.
    std::size_t own_last = 0;
    std::size_t wire_size = 0;
  };

  std::vector<Parameter> parameters;
  std::vector<std::size_t> owner;    ///< For each parameter, the first that it is tied to, or itself.
  std::vector<std::size_t> slot_of;  ///< For each parameter, or `no_slot` if it is frozen.
  std::vector<Slot> slots;
  std::vector<Segment> segments;
  std::vector<Bucket> buckets;
  DataType gradient_type;
  DataType wire_type;
  bool sharded;
  std::size_t arena_size = 0;  ///< Elements that accel must provide.

  Layout(std::vector<Parameter> list, const BucketOptions& options, std::size_t default_bytes, Reduction reduction)
      : parameters(std::move(list)),
        gradient_type(common_gradient_type(options.gradient_type)),
        wire_type(options.wire_type.value_or(gradient_type)),
        sharded(reduction.sharded) {
    require(wire_type == gradient_type || (gradient_type == DataType::f32 && is_16_bit(wire_type)), "wire_type is ",
            accel::name_of(wire_type), " for ", accel::name_of(gradient_type),
            " gradients. Only f32 gradients can change type on the wire, to f16 or bf16.");
    if (reduction.fixed_point) {
      require(gradient_type != DataType::f16, "reproducible mode cannot store gradients as f16, in which the ",
              "unscaled sum of all ranks' would overflow. Store them as f32 or bf16.");
      require(wire_type == gradient_type, "reproducible mode sends 64-bit integers, so it cannot send ",
              accel::name_of(wire_type), ". Leave wire_type out.");
      wire_type = DataType::i64;
    }
    const std::size_t bytes = options.bytes.value_or(default_bytes);
    require(bytes > 0 && options.first_bytes > 0, "a bucket cannot have 0 bytes. Leave the size out for the default.");
    find_ties();
    make_slots(options.backward_order);
    refuse_overlaps();
    make_buckets(std::min(options.first_bytes, bytes) / size_of(wire_type), bytes / size_of(wire_type));
  }

  /// Gives the slots that have no gradient of the user's a place in `arena`.
  void place(void* arena) {
    AnyPointer next(arena, gradient_type);
    for (Slot& slot : slots) {
      if (slot.gradient) continue;
      slot.gradient = next;
      next = next + round_up(slot.size, slot_alignment);
    }
    for (Segment& segment : segments) segment.gradient = (slots[segment.slot].gradient + segment.offset).address;
  }

  [[nodiscard]] bool fixed_point() const noexcept { return wire_type == DataType::i64; }
  [[nodiscard]] bool in_arena(const Slot& slot) const noexcept { return !parameters[slot.parameter].grad; }
  [[nodiscard]] const std::string& name_of(std::size_t slot) const { return parameters[slots[slot].parameter].name; }

  /// All that ranks must agree on, a line each.
  [[nodiscard]] std::string describe() const {
    std::string text;
    for (std::size_t p = 0; p < parameters.size(); ++p) {
      const Parameter& parameter = parameters[p];
      text += cat("parameter ", p, " is ", describe_tensor(parameter), ' ', accel::name_of(parameter.data.type),
                  parameter.frozen ? ", frozen" : "", parameter.grad ? ", with its own gradient" : "",
                  parameter.working_copy ? cat(", with a copy in ", accel::name_of(parameter.working_copy.type)) : "",
                  parameter.weight_decay ? cat(", weight decay ", *parameter.weight_decay) : "",
                  owner[p] != p ? cat(", tied to ", owner[p]) : "", '\n');
    }
    text += cat("gradients are ", accel::name_of(gradient_type), ", sent as ", accel::name_of(wire_type),
                sharded ? ", sharded\n" : "\n");
    for (const Slot& slot : slots) text += cat("next in backward order is parameter ", slot.parameter, '\n');
    for (const Bucket& bucket : buckets) text += cat("the next bucket has ", bucket.flat_size, " elements\n");
    return text;
  }

 private:
  [[nodiscard]] DataType common_gradient_type(DataType of_arena) const {
    const Parameter* first = nullptr;
    const auto type_of = [of_arena](const Parameter& p) { return p.grad ? p.grad.type : of_arena; };
    for (const Parameter& parameter : parameters) {
      if (parameter.frozen) continue;
      if (first == nullptr) first = &parameter;
      require(is_trainable(type_of(parameter)), "the gradient of ", quote(parameter.name), " is ",
              accel::name_of(type_of(parameter)), ". Gradients must be f32, f16 or bf16.");
      require(type_of(parameter) == type_of(*first), "the gradient of ", quote(parameter.name), " is ",
              accel::name_of(type_of(parameter)), " but that of ", quote(first->name), " is ",
              accel::name_of(type_of(*first)), ". Give all gradients one type.");
    }
    require(first != nullptr, "none of the ", parameters.size(),
            " parameters can be trained. Pass one that is not frozen.");
    return type_of(*first);
  }

  void find_ties() {
    std::vector<std::array<std::uintptr_t, 2>> by_address;
    for (std::size_t p = 0; p < parameters.size(); ++p) {
      owner.push_back(p);
      const void* address = parameters[p].data ? parameters[p].data.address : parameters[p].grad.address;
      if (address != nullptr && element_count(parameters[p]) > 0) {
        by_address.push_back({reinterpret_cast<std::uintptr_t>(address), p});
      }
    }
    std::sort(by_address.begin(), by_address.end());
    for (std::size_t i = 1; i < by_address.size(); ++i) {
      if (by_address[i][0] != by_address[i - 1][0]) continue;
      const Parameter& a = parameters[owner[by_address[i][1]] = owner[by_address[i - 1][1]]];
      const Parameter& b = parameters[by_address[i][1]];
      require(element_count(a) == element_count(b) && a.data.type == b.data.type && a.frozen == b.frozen &&
                  a.grad.address == b.grad.address && a.working_copy.address == b.working_copy.address &&
                  a.weight_decay == b.weight_decay,
              describe_tensor(a), " and ", describe_tensor(b), " have one address, so they are tied, but they differ ",
              "in size, type, grad, working_copy, frozen or weight_decay. Describe tied parameters alike.");
    }
  }

  /// A tied gradient takes the place of its last alias.
  void make_slots(std::vector<std::size_t> order) {
    const std::size_t count = parameters.size();
    for (std::size_t p = order.empty() ? count : 0; p > 0; --p) order.push_back(p - 1);
    std::vector<bool> seen(count);
    std::vector<std::size_t> aliases(count);
    for (const std::size_t p : order) {
      require(order.size() == count && p < count && !seen[p], "backward_order has ", order.size(), " entries, with ", p,
              " among them. It must hold each of 0 to ", count - 1, " once.");
      seen[p] = true;
      ++aliases[owner[p]];
    }
    slot_of.assign(count, no_slot);
    auto unseen = aliases;
    for (const std::size_t p : order) {
      const Parameter& parameter = parameters[owner[p]];
      if (--unseen[owner[p]] > 0 || parameter.frozen) continue;
      slot_of[owner[p]] = slots.size();
      slots.push_back({owner[p], aliases[owner[p]], element_count(parameter), parameter.grad});
      arena_size += parameter.grad ? 0 : round_up(slots.back().size, slot_alignment);
    }
    for (std::size_t p = 0; p < count; ++p) slot_of[p] = slot_of[owner[p]];
  }

  /// Shared elements would be reduced or updated twice, which is what a wrong shape leads to.
  void refuse_overlaps() const {
    std::vector<std::array<std::uintptr_t, 3>> spans;
    for (const Slot& slot : slots) {
      const Parameter& parameter = parameters[slot.parameter];
      for (const AnyPointer memory : {parameter.data, parameter.grad, parameter.working_copy}) {
        const auto start = reinterpret_cast<std::uintptr_t>(memory.address);
        if (memory && slot.size > 0) spans.push_back({start, start + slot.size * size_of(memory.type), slot.parameter});
      }
    }
    std::sort(spans.begin(), spans.end());
    for (std::size_t i = 1; i < spans.size(); ++i) {
      if (spans[i][0] >= spans[i - 1][1]) continue;
      throw UsageError(cat("the memory of ", describe_tensor(parameters[spans[i - 1][2]]), " runs into that of ",
                           describe_tensor(parameters[spans[i][2]]), ". Check their shapes and pointers."));
    }
  }

  void make_buckets(std::size_t first_limit, std::size_t limit) {
    for (std::size_t s = 0; s < slots.size(); ++s) {
      for (std::size_t offset = 0; offset < slots[s].size; offset += segment_size) {
        const std::size_t size = std::min(segment_size, slots[s].size - offset);
        if (buckets.empty() || buckets.back().flat_size + size > (buckets.size() == 1 ? first_limit : limit)) {
          buckets.push_back({segments.size(), 0, 0});
        }
        segments.push_back({nullptr, offset, 0, 0, static_cast<std::uint32_t>(s), static_cast<std::uint32_t>(size)});
        buckets.back().last = segments.size();
        buckets.back().flat_size += round_up(size, slot_alignment);
      }
    }
  }
};

}  // namespace detail
}  // namespace accel
