/// @file
/// Gathers a model's outputs for scoring.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/data/eval_shard.hpp>
#include <accel/detail/comm/agreement.hpp>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

namespace accel {

/// Tells `gather_for_eval` that a flat array holds the same number of values for each sample, such as its logits.
template <View Values>
struct Rows {
  const Values& values;  ///< The array, in host or device memory. It is borrowed.
  std::size_t width;     ///< The number of values for each sample.
};
/// @private
template <class Values>
Rows(const Values&, std::size_t) -> Rows<Values>;

/// Tells `gather_for_eval` that a flat array holds a sequence of any length for each sample, such as generated tokens.
template <View Values, View Lengths>
struct Sequences {
  const Values& values;    ///< The array, in host or device memory. It is borrowed.
  const Lengths& lengths;  ///< The number of values for each sample. It is borrowed too.
  std::size_t stride = 0;  ///< Sample `i` starts at `i * stride`. With 0, it starts right after the sample before.
};
/// @private
template <class Values, class Lengths, class... Stride>
Sequences(const Values&, const Lengths&, Stride...) -> Sequences<Values, Lengths>;

/// The options of `gather_for_eval`.
struct GatherOptions {
  std::optional<int> root = {};  ///< Gather to this rank alone. The others get an empty result.
};

/// What `gather_for_eval` returns when you give it your own indices.
template <class Output>
struct Gathered {
  std::vector<std::size_t> indices;  ///< The samples that any rank evaluated, each once, in ascending order.
  std::vector<Output> outputs;       ///< `outputs[i]` belongs to the sample `indices[i]`.
};

namespace detail {

template <class Item, class Lengths>
std::vector<std::vector<Item>> cut(const std::vector<Item>& values, const Lengths& lengths, std::size_t stride) {
  std::vector<std::vector<Item>> rows;
  std::size_t start = 0;
  for (const auto given : lengths) {
    const auto length = static_cast<std::size_t>(given);
    require(start <= values.size() && length <= values.size() - start && (stride == 0 || length <= stride),
            "gather_for_eval: sequence ", rows.size(), " has length ", given, " at offset ", start, " of ",
            values.size(), " values, with a stride of ", stride, ". Check the lengths and the stride.");
    rows.emplace_back(values.data() + start, values.data() + start + length);
    start += stride == 0 ? length : stride;
  }
  return rows;
}

/// These give a host range with an item for each sample.
template <class B, class Values>
auto on_host(ProcessGroup<B>& group, const Rows<Values>& rows) {
  const auto values = group.to_host(rows.values);
  require(rows.width > 0 && values.size() % rows.width == 0, "gather_for_eval: ", values.size(),
          " values do not make whole rows of ", rows.width, '.');
  return cut(values, std::vector<std::size_t>(values.size() / rows.width, rows.width), 0);
}

template <class B, class Values, class Lengths>
auto on_host(ProcessGroup<B>& group, const Sequences<Values, Lengths>& sequences) {
  return cut(group.to_host(sequences.values), group.to_host(sequences.lengths), sequences.stride);
}

template <class B, class Outputs>
decltype(auto) on_host(ProcessGroup<B>& group, const Outputs& outputs) {
  if constexpr (DeviceView<const Outputs>) {
    return group.to_host(outputs);
  } else {
    return outputs;
  }
}

/// Every rank's outputs, by rank.
template <class B, class Outputs>
auto gather_outputs(ProcessGroup<B>& group, std::size_t samples, const Outputs& outputs, const GatherOptions& options,
                    Where where) {
  const auto& mine = on_host(group, outputs);
  require(std::size(mine) == samples, group.who(), ": gather_for_eval at ", where, " was given ", std::size(mine),
          " outputs for ", samples, " samples. Pass one output for each index, in the same order.");
  using Output = std::remove_cvref_t<decltype(*std::begin(mine))>;
  if constexpr (std::is_trivially_copyable_v<Output>) {
    // The bytes of a view or a pointer would mean nothing on another rank.
    static_assert(
        !std::is_pointer_v<Output> && !requires(Output view) { view.substr(0); } &&
            !requires(Output view) { view.subspan(0); },
        "outputs must own their items: use std::string or std::vector");
    return group.gather(mine, options.root, where);
  } else {
    std::vector<std::size_t> lengths;
    std::vector<typename Output::value_type> items;
    for (const Output& output : mine) {
      lengths.push_back(output.size());
      items.insert(items.end(), output.begin(), output.end());
    }
    const auto all_lengths = group.gather(lengths, options.root, where);
    const auto all_items = group.gather(items, options.root, where);
    std::vector<std::vector<Output>> all(all_items.size());
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      const auto* next = all_items[rank].data();
      for (const std::size_t length : all_lengths[rank]) {
        all[rank].emplace_back(next, next + length);
        next += length;
      }
    }
    return all;
  }
}

}  // namespace detail

/// Collects all ranks' outputs in a `std::vector`, with each sample once and in the order of the data set. Item `i`
/// belongs to the sample `shard.first() + i`. This is a collective call.
///
/// `outputs` has one output for each of `shard.indices()`, in that order. It is one of these:
/// - a View of plain values, in host or device memory;
/// - a host range of strings or vectors, of any lengths;
/// - Rows or Sequences over a flat array, which come back as a vector for each sample.
template <class B, class Outputs>
[[nodiscard]] auto gather_for_eval(ProcessGroup<B>& group, const EvalShard& shard, const Outputs& outputs,
                                   const GatherOptions& options = {}, detail::Where where = detail::Where::current()) {
  const detail::EvalPartition partition{shard};
  detail::require_same(group, "the evaluation shard", partition.describe(), where);
  detail::require(partition.is_for(group.rank(), group.size()), group.who(),
                  ": gather_for_eval was given another rank's shard. Make it with eval_shard(group, size).");
  auto by_rank = detail::gather_outputs(group, shard.indices().size(), outputs, options, where);
  typename decltype(by_rank)::value_type all(by_rank.empty() ? 0 : shard.last() - shard.first());
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    const auto theirs = partition.indices_of(rank);
    for (std::size_t i = 0; i < theirs.size(); ++i) all[theirs[i] - shard.first()] = std::move(by_rank[rank][i]);
  }
  return all;
}

/// The same for a loader of your own, and it returns a Gathered. `outputs` belong to the samples `indices`, which may
/// come in any order. If the loader repeated a sample as padding, the lowest rank's first output is kept.
template <class B, class Outputs>
[[nodiscard]] auto gather_for_eval(ProcessGroup<B>& group, const std::vector<std::size_t>& indices,
                                   const Outputs& outputs, const GatherOptions& options = {},
                                   detail::Where where = detail::Where::current()) {
  auto by_rank = detail::gather_outputs(group, indices.size(), outputs, options, where);
  const auto all_indices = group.gather(indices, options.root, where);
  std::vector<std::array<std::size_t, 3>> order;
  for (std::size_t rank = 0; rank < all_indices.size(); ++rank) {
    for (std::size_t i = 0; i < all_indices[rank].size(); ++i) order.push_back({all_indices[rank][i], rank, i});
  }
  std::sort(order.begin(), order.end());
  Gathered<typename decltype(by_rank)::value_type::value_type> all;
  for (const auto& [index, rank, i] : order) {
    if (!all.indices.empty() && all.indices.back() == index) continue;
    all.indices.push_back(index);
    all.outputs.push_back(std::move(by_rank[rank][i]));
  }
  return all;
}

}  // namespace accel
