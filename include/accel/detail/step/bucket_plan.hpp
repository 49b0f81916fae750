/// @file
/// Turns a list of parameters into what a step runs on: the distinct gradients in backward order, cut into segments,
/// which are grouped into buckets. Segments start at fixed offsets of their tensors, so neither the bucket size nor any
/// address changes the arithmetic. Pure host code.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/kernels/segment.hpp>
#include <accel/detail/step/model_rules.hpp>
#include <accel/detail/step/tensor_owners.hpp>
#include <accel/train/bucket_options.hpp>
#include <accel/train/parameter.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

/// DataParallel's options that change how buckets are reduced.
struct Reduction {
  Sharding sharding = Sharding::none;
  bool fixed_point = false;
  bool whole_tensors = false;
  std::vector<Unit> units = {};
  std::size_t ranks = 1;
  std::size_t gradient_slots = 2;  ///< With two, a unit's gradients are sent while the next one's are written.
  std::size_t weight_slots = 2;    ///< All but one are for prefetching. It must be the same on every rank.
};

/// Replaces each unit's size by the start of its slot, and returns the size of all slots.
inline std::size_t place_in_slots(std::vector<std::size_t>& units, std::size_t slots) {
  std::size_t end = 0;
  for (std::size_t slot = 0; slot < slots; ++slot) {
    const std::size_t start = end;
    for (std::size_t u = slot; u < units.size(); u += slots)
      end = std::max(end, start + std::exchange(units[u], start));
  }
  return end;
}

class BucketPlan {
 public:
  static constexpr std::size_t no_gradient = SIZE_MAX;
  static constexpr std::size_t alignment = 32;

  struct GradientInfo {
    std::size_t parameter;  ///< The first of its aliases.
    std::size_t aliases;
    std::size_t size;
    AnyPointer gradient;        ///< Where passes write it.
    bool frozen = false;        ///< For now. A parameter that was declared frozen has no gradient at all.
    std::size_t own_state = 0;  ///< Where this rank's part is in arrays of state. `cut_shards` fills these two in.
    std::size_t own_size = 0;
    AnyPointer shard = {};  ///< That part, if the whole is only in a slot.
  };

  struct Bucket {
    std::size_t first;  ///< Segments.
    std::size_t last = 0;
    std::size_t flat_size = 0;  ///< Elements, with each segment rounded up to `alignment`.
    std::size_t unit = no_unit;
    std::optional<std::size_t> root = {};  ///< The owner of all of it, with whole tensors.
    bool live = true;                      ///< It is not wholly frozen.
    std::size_t own_first = 0;             ///< The segments that this rank updates. `cut_shards` fills these in.
    std::size_t own_last = 0;
    std::size_t wire_size = 0;
    std::size_t part_size = 0;  ///< What the wire has room for from each owner.
    std::size_t own_wire = 0;   ///< This rank's part of the wire.
    std::size_t own_size = 0;

    [[nodiscard]] std::size_t owned() const noexcept { return own_last - own_first; }
    [[nodiscard]] std::size_t owner_of(const Segment& segment) const noexcept {
      return root.value_or(segment.wire / part_size);
    }
  };

  struct UnitInfo {
    std::string name;
    std::vector<std::size_t> buckets = {};
    AnyPointer gradients = {};  ///< Its slot, if gradients are sharded.
    std::size_t gradient_size = 0;
  };

  std::vector<Parameter> parameters;
  std::vector<std::size_t> tied_to;      ///< For each parameter, the first that it is tied to, or itself.
  std::vector<std::size_t> unit_of;      ///< For each parameter, or `no_unit`.
  std::vector<std::size_t> gradient_of;  ///< For each parameter, or `no_gradient` if it is frozen.
  std::vector<GradientInfo> gradients;
  std::vector<Segment> segments;
  std::vector<Bucket> buckets;
  std::vector<UnitInfo> units;
  std::vector<std::size_t> live_buckets;  ///< Those that are live and in no slot, ascending.
  DataType gradient_type;
  DataType wire_type;
  Sharding sharding;  ///< None on one rank, whatever was asked for.
  bool sharded;
  bool whole_tensors;
  std::size_t gradient_slots;
  std::size_t weight_slots;
  std::size_t bucket_bytes;
  bool automatic_bytes;

  BucketPlan(std::vector<Parameter> list, const BucketOptions& options, std::size_t default_bytes,
             const Reduction& reduction)
      : parameters(std::move(list)),
        tied_to(find_ties(parameters)),
        unit_of(find_units(reduction.units, tied_to)),
        gradient_type(common_gradient_type(options.gradient_type)),
        wire_type(options.wire_type.value_or(gradient_type)),
        sharding(reduction.ranks > 1 ? reduction.sharding : Sharding::none),
        sharded(sharding != Sharding::none),
        whole_tensors(sharded && reduction.whole_tensors),
        gradient_slots(sharding >= Sharding::gradients ? reduction.gradient_slots : 0),
        weight_slots(reduction.weight_slots),
        bucket_bytes(options.bytes.value_or(default_bytes)),
        automatic_bytes(options.automatic_bytes) {
    require(!automatic_bytes || !options.bytes, "the buckets have both `bytes` and `automatic_bytes`. Give one.");
    require_held(parameters, unit_of, reduction.sharding);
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
    require(bucket_bytes > 0 && options.first_bytes > 0,
            "a bucket cannot have 0 bytes. Leave the size out for the default.");
    for (const Unit& unit : reduction.units) units.push_back({unit.name});
    order_gradients(options.backward_order);
    make_buckets(std::min(options.first_bytes, bucket_bytes) / size_of(wire_type), bucket_bytes / size_of(wire_type),
                 reduction);
    set_frozen(std::vector<bool>(gradients.size()));
  }

  /// Empties the segments of these gradients, and gives the others their sizes. Nothing moves.
  void set_frozen(const std::vector<bool>& frozen) {
    for (std::size_t t = 0; t < gradients.size(); ++t) gradients[t].frozen = frozen[t];
    live_buckets.clear();
    for (std::size_t b = 0; b < buckets.size(); ++b) {
      bool& live = buckets[b].live = false;
      for (std::size_t s = buckets[b].first; s < buckets[b].last; ++s) {
        segments[s].size = frozen[segments[s].tensor] ? 0 : full_size(segments[s]);
        live = live || segments[s].size > 0;
      }
      if (live && !in_slot(buckets[b])) live_buckets.push_back(b);
    }
  }

  [[nodiscard]] std::uint32_t full_size(const Segment& segment) const noexcept {
    return static_cast<std::uint32_t>(std::min(segment_size, gradients[segment.tensor].size - segment.offset));
  }

  [[nodiscard]] bool fixed_point() const noexcept { return wire_type == DataType::i64; }
  [[nodiscard]] bool in_arena(const GradientInfo& info) const noexcept { return !parameters[info.parameter].grad; }

  /// Whether a parameter's weights, and a bucket's gradients, are whole only while their unit is in use.
  [[nodiscard]] bool in_slot(std::size_t p) const { return sharding == Sharding::weights && unit_of[p] != no_unit; }
  [[nodiscard]] bool in_slot(const Bucket& bucket) const noexcept {
    return gradient_slots > 0 && bucket.unit != no_unit;
  }

  [[nodiscard]] const std::string& name_of(std::size_t tensor) const {
    return parameters[gradients[tensor].parameter].name;
  }

  [[nodiscard]] std::size_t largest_wire_size() const {
    std::size_t largest = 0;
    for (const Bucket& bucket : buckets) largest = std::max(largest, bucket.wire_size);
    return largest;
  }

  /// All that ranks must agree on, a line each.
  [[nodiscard]] std::string describe() const {
    std::string text;
    for (std::size_t p = 0; p < parameters.size(); ++p) {
      const Parameter& parameter = parameters[p];
      text += cat("parameter ", p, " is ", describe_tensor(parameter), describe_strides(parameter), ' ',
                  accel::name_of(parameter.data.type), parameter.frozen ? ", frozen" : "",
                  parameter.grad ? ", with its own gradient" : "",
                  parameter.working_copy ? cat(", with a copy in ", accel::name_of(parameter.working_copy.type)) : "",
                  parameter.weight_decay ? cat(", weight decay ", *parameter.weight_decay) : "",
                  parameter.lr_scale != 1 ? cat(", lr_scale ", parameter.lr_scale) : "",
                  parameter.working_type ? cat(", held in ", accel::name_of(*parameter.working_type)) : "",
                  unit_of[p] != no_unit ? cat(", in unit ", unit_of[p]) : "",
                  tied_to[p] != p ? cat(", tied to ", tied_to[p]) : "", '\n');
    }
    text += cat("gradients are ", accel::name_of(gradient_type), ", sent as ", accel::name_of(wire_type),
                sharded ? cat(", sharded at the level ", detail::name_of(sharding)) : "",
                whole_tensors ? " in whole tensors\n" : "\n");
    text += automatic_bytes ? "the bucket size is automatic\n" : "the bucket size is fixed\n";
    for (const UnitInfo& unit : units) text += cat("the next unit is ", quote(unit.name), '\n');
    if (sharding == Sharding::weights) text += cat("a bucket has up to ", bucket_bytes, " bytes\n");
    for (const GradientInfo& info : gradients)
      text += cat("next in backward order is parameter ", info.parameter, '\n');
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
    // A teacher that accel holds only to shard it needs none.
    const auto is_held = [](const Parameter& p) { return p.working_type.has_value(); };
    require(first != nullptr || std::any_of(parameters.begin(), parameters.end(), is_held), "none of the ",
            parameters.size(), " parameters can be trained. Pass one that is not frozen.");
    return first != nullptr ? type_of(*first) : DataType::f32;
  }

  /// A tied gradient takes the place of its last alias.
  void order_gradients(std::vector<std::size_t> order) {
    const std::size_t count = parameters.size();
    for (std::size_t p = order.empty() ? count : 0; p > 0; --p) order.push_back(p - 1);
    std::vector<bool> seen(count);
    std::vector<std::size_t> aliases(count);
    for (const std::size_t p : order) {
      require(order.size() == count && p < count && !seen[p], "backward_order has ", order.size(), " entries, with ", p,
              " among them. It must hold each of 0 to ", count - 1, " once.");
      seen[p] = true;
      ++aliases[tied_to[p]];
    }
    gradient_of.assign(count, no_gradient);
    auto unseen = aliases;
    for (const std::size_t p : order) {
      const Parameter& parameter = parameters[tied_to[p]];
      if (--unseen[tied_to[p]] > 0 || parameter.frozen) continue;
      gradient_of[tied_to[p]] = gradients.size();
      gradients.push_back({tied_to[p], aliases[tied_to[p]], element_count(parameter), parameter.grad});
    }
    for (std::size_t p = 0; p < count; ++p) gradient_of[p] = gradient_of[tied_to[p]];
  }

  /// A bucket is within one unit, and with whole tensors it has one owner.
  void make_buckets(std::size_t first_limit, std::size_t limit, const Reduction& reduction) {
    std::vector<std::size_t> sizes;
    sizes.reserve(gradients.size());
    for (const GradientInfo& info : gradients) sizes.push_back(info.size);
    const auto owners = deal_tensors(whole_tensors ? sizes : std::vector<std::size_t>(), reduction.ranks);
    for (std::size_t t = 0; t < gradients.size(); ++t) {
      const std::size_t unit = unit_of[gradients[t].parameter];
      const auto root = whole_tensors ? std::optional(owners[t]) : std::nullopt;
      for (std::size_t offset = 0; offset < sizes[t]; offset += segment_size) {
        const std::size_t size = std::min(segment_size, sizes[t] - offset);
        if (buckets.empty() || buckets.back().flat_size + size > (buckets.size() == 1 ? first_limit : limit) ||
            buckets.back().unit != unit || buckets.back().root != root) {
          if (unit != no_unit) units[unit].buckets.push_back(buckets.size());
          buckets.push_back({.first = segments.size(), .unit = unit, .root = root});
        }
        segments.push_back({nullptr, offset, 0, 0, static_cast<std::uint32_t>(t), static_cast<std::uint32_t>(size)});
        buckets.back().last = segments.size();
        buckets.back().flat_size += round_up(size, alignment);
      }
    }
  }
};

}  // namespace accel::detail
