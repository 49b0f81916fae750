/// @file
/// Turns a list of parameters into what a step runs on: the distinct gradients in backward order, cut into segments,
/// which are grouped into buckets. Segments start at fixed offsets of their tensors, so neither the bucket size nor any
/// address changes the arithmetic. Pure host code.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/sort.hpp>
#include <accel/detail/kernels/segment.hpp>
#include <accel/train/bucket_options.hpp>
#include <accel/train/parameter.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace accel::detail {

/// DataParallel's options that change how buckets are reduced.
struct Reduction {
  bool sharded = false;
  bool fixed_point = false;
};

class BucketPlan {
 public:
  static constexpr std::size_t no_gradient = SIZE_MAX;
  static constexpr std::size_t alignment = 32;

  struct GradientInfo {
    std::size_t parameter;  ///< The first of its aliases.
    std::size_t aliases;
    std::size_t size;
    AnyPointer gradient;
    bool frozen = false;  ///< For now. A parameter that was declared frozen has no gradient at all.
  };

  struct Bucket {
    std::size_t first;  ///< Segments.
    std::size_t last;
    std::size_t flat_size;      ///< Elements, with each segment rounded up to `alignment`.
    std::size_t own_first = 0;  ///< The segments that this rank updates. `cut_shards` fills these in.
    std::size_t own_last = 0;
    std::size_t wire_size = 0;
  };

  std::vector<Parameter> parameters;
  std::vector<std::size_t> tied_to;      ///< For each parameter, the first that it is tied to, or itself.
  std::vector<std::size_t> gradient_of;  ///< For each parameter, or `no_gradient` if it is frozen.
  std::vector<GradientInfo> gradients;
  std::vector<Segment> segments;
  std::vector<Bucket> buckets;
  std::vector<std::size_t> live_buckets;  ///< Those that are not wholly frozen, ascending.
  DataType gradient_type;
  DataType wire_type;
  bool sharded;
  std::size_t arena_size = 0;  ///< Elements that accel must provide.

  BucketPlan(std::vector<Parameter> list, const BucketOptions& options, std::size_t default_bytes, Reduction reduction)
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
    order_gradients(options.backward_order);
    make_buckets(std::min(options.first_bytes, bytes) / size_of(wire_type), bytes / size_of(wire_type));
    set_frozen(std::vector<bool>(gradients.size()));
  }

  /// Empties the segments of these gradients, and gives the others their sizes. Nothing moves.
  void set_frozen(const std::vector<bool>& frozen) {
    for (std::size_t t = 0; t < gradients.size(); ++t) gradients[t].frozen = frozen[t];
    live_buckets.clear();
    for (std::size_t b = 0; b < buckets.size(); ++b) {
      bool live = false;
      for (std::size_t s = buckets[b].first; s < buckets[b].last; ++s) {
        segments[s].size = frozen[segments[s].tensor] ? 0 : full_size(segments[s]);
        live = live || segments[s].size > 0;
      }
      if (live) live_buckets.push_back(b);
    }
  }

  [[nodiscard]] std::uint32_t full_size(const Segment& segment) const noexcept {
    return static_cast<std::uint32_t>(std::min(segment_size, gradients[segment.tensor].size - segment.offset));
  }

  /// Puts the gradients for which the user gave no memory in `arena`.
  void place(void* arena) {
    AnyPointer next(arena, gradient_type);
    for (GradientInfo& info : gradients) {
      if (info.gradient) continue;
      info.gradient = next;
      next = next + round_up(info.size, alignment);
    }
    for (Segment& segment : segments) segment.gradient = (gradients[segment.tensor].gradient + segment.offset).address;
  }

  [[nodiscard]] bool fixed_point() const noexcept { return wire_type == DataType::i64; }
  [[nodiscard]] bool in_arena(const GradientInfo& info) const noexcept { return !parameters[info.parameter].grad; }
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
      text += cat("parameter ", p, " is ", describe_tensor(parameter), ' ', accel::name_of(parameter.data.type),
                  parameter.frozen ? ", frozen" : "", parameter.grad ? ", with its own gradient" : "",
                  parameter.working_copy ? cat(", with a copy in ", accel::name_of(parameter.working_copy.type)) : "",
                  parameter.weight_decay ? cat(", weight decay ", *parameter.weight_decay) : "",
                  parameter.lr_scale != 1 ? cat(", lr_scale ", parameter.lr_scale) : "",
                  tied_to[p] != p ? cat(", tied to ", tied_to[p]) : "", '\n');
    }
    text += cat("gradients are ", accel::name_of(gradient_type), ", sent as ", accel::name_of(wire_type),
                sharded ? ", sharded\n" : "\n");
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
    require(first != nullptr, "none of the ", parameters.size(),
            " parameters can be trained. Pass one that is not frozen.");
    return type_of(*first);
  }

  void find_ties() {
    std::vector<std::array<std::uintptr_t, 2>> by_address;
    for (std::size_t p = 0; p < parameters.size(); ++p) {
      tied_to.push_back(p);
      const void* address = parameters[p].data ? parameters[p].data.address : parameters[p].grad.address;
      if (address != nullptr && element_count(parameters[p]) > 0) {
        by_address.push_back({reinterpret_cast<std::uintptr_t>(address), p});
      }
    }
    sort(by_address);
    for (std::size_t i = 1; i < by_address.size(); ++i) {
      if (by_address[i][0] != by_address[i - 1][0]) continue;
      const Parameter& a = parameters[tied_to[by_address[i][1]] = tied_to[by_address[i - 1][1]]];
      const Parameter& b = parameters[by_address[i][1]];
      require(element_count(a) == element_count(b) && a.data.type == b.data.type && a.frozen == b.frozen &&
                  a.grad.address == b.grad.address && a.working_copy.address == b.working_copy.address &&
                  a.weight_decay == b.weight_decay && a.lr_scale == b.lr_scale,
              describe_tensor(a), " and ", describe_tensor(b), " have one address, so they are tied, but they differ ",
              "in size, type, grad, working_copy, frozen, weight_decay or lr_scale. Describe tied parameters alike.");
    }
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
      arena_size += parameter.grad ? 0 : round_up(gradients.back().size, alignment);
    }
    for (std::size_t p = 0; p < count; ++p) gradient_of[p] = gradient_of[tied_to[p]];
  }

  void make_buckets(std::size_t first_limit, std::size_t limit) {
    for (std::size_t s = 0; s < gradients.size(); ++s) {
      for (std::size_t offset = 0; offset < gradients[s].size; offset += segment_size) {
        const std::size_t size = std::min(segment_size, gradients[s].size - offset);
        if (buckets.empty() || buckets.back().flat_size + size > (buckets.size() == 1 ? first_limit : limit)) {
          buckets.push_back({segments.size(), 0, 0});
        }
        segments.push_back({nullptr, offset, 0, 0, static_cast<std::uint32_t>(s), static_cast<std::uint32_t>(size)});
        buckets.back().last = segments.size();
        buckets.back().flat_size += round_up(size, alignment);
      }
    }
  }
};

}  // namespace accel::detail
