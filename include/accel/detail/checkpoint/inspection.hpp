/// @file
/// Looks at every rank's state before it is saved, for values that are not finite and for those that differ by rank.
/// Every call but `judge` is collective, needs idle streams, and gives all ranks the same answer.
#pragma once

#include <accel/detail/checkpoint/contents.hpp>
#include <accel/detail/checkpoint/pieces.hpp>
#include <accel/detail/step/non_finite.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class Inspection {
 public:
  /// What the program's state holds now, before it has been trained or loaded, it holds on purpose.
  Inspection(ProcessGroup<B>& group, const Contents& contents, const Caller& caller)
      : group_(group), entries_(contents.entries()), caller_(caller), known_(entries_.size()) {
    for (const Finding& finding : find_non_finite()) known_[finding.entry].intended = finding.kinds;
  }

  /// Returns false, with a warning, if what has just been loaded from `file` is not finite.
  [[nodiscard]] bool check_loaded(const std::string& file) {
    const std::vector<Finding> findings = find_non_finite();
    if (findings.empty()) return true;
    if (group_.is_main()) {
      warn(findings[0].text, ", as loaded from ", file, ". To go on from an earlier checkpoint, move that one away.");
    }
    return false;
  }

  /// Throws if a model has values that are not finite and cannot be meant. Returns false, with a warning, for those
  /// that may be: in what the program added, and an infinity in a buffer, such as a mask or a running minimum.
  [[nodiscard]] bool check_finite(std::uint64_t steps) { return judge(gather_kinds(), steps); }

  /// The same for what the first ranks have found, with no collective call.
  [[nodiscard]] bool judge(const NonFiniteKinds& by_rank, std::uint64_t steps) {
    const std::vector<Finding> findings = findings_in(by_rank);
    std::string wrong;
    std::size_t count = 0;
    for (const Finding& finding : findings) {
      const StateTensor::Role role = entries_[finding.entry].role;
      if (role == StateTensor::Role::trained || (role == StateTensor::Role::buffer && (finding.kinds & has_nan) != 0)) {
        if (++count <= most_named) wrong += cat("\n  ", finding.text);
      } else if (!std::exchange(known_[finding.entry].told_non_finite, true) && group_.is_main()) {
        warn("after ", counted(steps, "step"), ' ', finding.text, ". It is saved, and a checkpoint from before stays ",
             "beside the newest. If it is meant, let the tensor hold such a value before resume().");
      }
    }
    if (count == 0) return findings.empty();
    throw NumericError(cat("the state after ", counted(steps, "step"), " is not finite, so it was not saved, and the ",
                           "earlier checkpoints stay.", wrong, and_more(count),
                           "\nA skipped step does not undo what its passes wrote, so keep such values out of running ",
                           "statistics. If one is meant, let the tensor hold it before resume()."));
  }

  /// Rank 0's copy of what the program added stands for all, so this tells of one that differs. `computed` has the
  /// results of the `save` functions, and `shard_sizes` the state sizes of the sharded models. Returns the name of a
  /// replicated tensor that differs, or nothing.
  [[nodiscard]] std::string compare_ranks(const std::vector<std::string>& computed,
                                          const std::vector<std::size_t>& shard_sizes, bool only_replicated) {
    std::string unequal;
    for (std::size_t e = 0; e < entries_.size() && group_.size() > 1; ++e) {
      const StateTensor& entry = entries_[e];
      const bool replicated = entry.role == StateTensor::Role::replicated;
      const bool is_compared = replicated || (entry.role == StateTensor::Role::added && !only_replicated);
      if (!is_compared || known_[e].told_of_difference) continue;
      Crc32 crc;
      crc.add(computed[e]);
      read_pieces(group_, entry, [&](std::string_view bytes) { crc.add(bytes); });
      const bool abstains = !replicated && entry.any_size() && computed[e].empty() && !group_.is_main();
      const auto sums = gather(abstains ? "" : hex32(crc.value()));
      const std::string odd = name_ranks([&](std::size_t r) { return !sums[r].empty() && sums[r] != sums[0]; });
      if (odd.empty()) continue;
      for (const std::size_t size : shard_sizes) {
        require(group_.any(entry.save || element_count(entry.header) != size, caller_), entry.header.describe(),
                " is the size of a shard and differs among ranks, but only rank 0's would be saved. ",
                "Add it with add_sharded.");
      }
      known_[e].told_of_difference = true;
      if (replicated) unequal = entry.header.name;
      if (!group_.is_main()) continue;
      warn(quote(entry.header.name), " differs on ", odd, ", but a resume gives every rank the main rank's. ",
           replicated ? "It was added with add_replicated, but now no rank will save alone. " : "",
           "If each needs its own, use add_per_rank in the next new run. If not, ",
           entry.any_size() && !replicated ? "let the others' `save` return an empty string."
                                           : "broadcast it when it changes.");
    }
    return unequal;
  }

 private:
  struct Known {
    unsigned intended = 0;
    bool told_non_finite = false;
    bool told_of_difference = false;
  };

  struct Finding {
    std::size_t entry;
    unsigned kinds;
    std::string text;
  };

  /// All but what is intended.
  std::vector<Finding> find_non_finite() { return findings_in(gather_kinds()); }

  NonFiniteKinds gather_kinds() {
    std::string mine;  // The kinds of each entry, up to the last that has any.
    for (std::size_t e = 0; e < entries_.size(); ++e) {
      const DataType type = entries_[e].header.type;
      unsigned kinds = 0;
      if (!is_integer(type)) {
        read_pieces(group_, entries_[e], [&](std::string_view bytes) { kinds |= non_finite_in(bytes, type); });
      }
      if (kinds != 0) mine.append(e - mine.size(), '\0').push_back(static_cast<char>(kinds));
    }
    NonFiniteKinds all;
    for (const std::vector<char>& kinds : gather(mine)) all.emplace_back(kinds.begin(), kinds.end());
    return all;
  }

  [[nodiscard]] std::vector<Finding> findings_in(const NonFiniteKinds& all) const {
    std::vector<Finding> findings;
    for (std::size_t e = 0; e < entries_.size(); ++e) {
      unsigned kinds = 0;
      const std::string ranks = name_ranks([&](std::size_t r) {
        if (r >= all.size() || e >= all[r].size()) return false;
        const unsigned its = static_cast<unsigned char>(all[r][e]) & ~known_[e].intended;
        kinds |= its;
        return its != 0;
      });
      if (kinds == 0) continue;
      const char* what = (kinds & has_nan) != 0 ? " has a NaN on " : " has an infinity on ";
      findings.push_back({e, kinds, cat(quote(entries_[e].header.name), what, ranks)});
    }
    return findings;
  }

  /// A rank that is slow to have its state ready is no dead rank.
  std::vector<std::vector<char>> gather(const std::string& mine) {
    const Call wait{.operation = Operation::barrier, .no_timeout = true, .purpose = "a checkpoint", .caller = caller_};
    group_.executor().complete({wait}, true);
    return group_.gather(mine, {}, caller_);
  }

  /// Those of which `holds(rank)`, or an empty text.
  template <class Holds>
  [[nodiscard]] std::string name_ranks(const Holds& holds) const {
    std::vector<int> ranks;
    for (int rank = 0; rank < group_.size(); ++rank) {
      if (holds(static_cast<std::size_t>(rank))) ranks.push_back(rank);
    }
    return ranks.empty() ? "" : group_.executor().context().name_ranks(ranks);
  }

  ProcessGroup<B>& group_;
  const std::vector<StateTensor>& entries_;
  Caller caller_;
  std::vector<Known> known_;  // By entry.
};

}  // namespace accel::detail
