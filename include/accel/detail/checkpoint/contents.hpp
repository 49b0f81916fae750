/// @file
/// What a checkpoint holds, and where this rank has it. Each tensor is stored whole under its name, so the file shows
/// nothing of the rank count, the buckets or the shards.
#pragma once

#include <accel/detail/base/sort.hpp>
#include <accel/detail/checkpoint/format.hpp>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

/// An error names this many tensors, and counts the rest.
inline constexpr std::size_t most_named = 20;

inline std::string and_more(std::size_t count) {
  return count > most_named ? cat("\n  and ", count - most_named, " more") : "";
}

/// Of the tensor that may stand in for frozen weights.
inline std::string checksum_name(const std::string& weights) { return "checksum/" + weights; }

/// By rank, and then by entry, the kinds of values that are not finite. Both lists may end early.
using NonFiniteKinds = std::vector<std::string>;

class Contents {
 public:
  void add(State state) {
    for (StateTensor& entry : state) add(std::move(entry));
  }

  void add(StateTensor entry) {
    require_open(entry.header.name);
    entries_.push_back(std::move(entry));
  }

  /// Adds `make(entry)` for each entry of frozen weights. They come first, so that one which refuses to load does so
  /// before anything has changed.
  template <class Make>
  void add_checksums(const Make& make) {
    State all;
    for (const StateTensor& entry : entries_) {
      if (entry.frozen) all.push_back(make(entry));
    }
    for (StateTensor& entry : entries_) all.push_back(std::move(entry));
    entries_ = std::move(all);
  }

  void require_open(const std::string& name) const {
    require(!sealed_, quote(name), " was added to Checkpoints after resume(), so it was not restored. ",
            "Add everything first.");
  }

  /// Ends the adding, and returns what ranks must agree on. Tensors are ordered by the size of their elements,
  /// largest first, so that each is aligned in the file without padding.
  std::string seal() {
    sealed_ = true;
    sort_by(entries_, [](const StateTensor& entry) { return 8 - entry.header.file_width(); });
    std::string text;
    for (StateTensor& entry : entries_) {
      by_name_.push_back(&entry);
      text += cat(entry.header.describe(), '\n');
    }
    sort_by(by_name_, [](const StateTensor* entry) { return std::string_view(entry->header.name); });
    for (std::size_t i = 0; i < by_name_.size(); ++i) {
      if (by_name_[i]->optional) continue;  // It is named after another, which the program knows.
      const std::string& name = by_name_[i]->header.name;
      require(i == 0 || name != by_name_[i - 1]->header.name, "two tensors of a checkpoint are called ", quote(name),
              ". Give each its own name.");
      require(is_utf8(name), "the name ", quote(name), " is not UTF-8, which a safetensors file needs.");
    }
    return text;
  }

  [[nodiscard]] bool sealed() const noexcept { return sealed_; }
  [[nodiscard]] const std::vector<StateTensor>& entries() const noexcept { return entries_; }

  /// Whether a file gets this entry. `computed` has the result of each entry's `save`.
  [[nodiscard]] bool is_saved(std::size_t e, const std::vector<std::string>& computed) const {
    if (entries_[e].frozen) return computed[checksum_of(e)].empty();
    return !entries_[e].optional || !computed[e].empty();
  }

  /// Gives their usual values to the optional entries that a file lacks.
  void load_absent(const Header& header) const {
    std::vector<bool> found(entries_.size());
    for (const TensorHeader& tensor : header.tensors) found[find(tensor.name)] = true;
    for (std::size_t e = 0; e < entries_.size(); ++e) {
      if (entries_[e].optional && !found[e]) entries_[e].load(entries_[e].header, {});
    }
  }

  /// The entry for each of a file's tensors. Throws unless the file has what was added and no more, but for what may
  /// be left out.
  [[nodiscard]] std::vector<const StateTensor*> match(const Header& header, const std::string& file) const {
    std::string differences;
    std::size_t count = 0;
    std::size_t rank_counts = 0;  // Those of the differences that come from the rank count alone.
    const auto note = [&](const auto&... difference) {
      if (++count <= most_named) differences += cat("\n  ", difference...);
    };
    std::vector<const StateTensor*> matched;
    std::vector<bool> found(entries_.size());
    for (const TensorHeader& tensor : header.tensors) {
      const std::size_t place = find(tensor.name);
      if (place == entries_.size()) {
        note("it has ", tensor.describe(), ", which this program does not");
        continue;
      }
      const StateTensor& entry = entries_[place];
      if (is_of_other_rank_count(entry, tensor)) {
        ++rank_counts;
        note(quote(tensor.name), " is of ", counted(tensor.shape[0], "rank"), ", and this job has ",
             entry.header.shape[0]);
      } else if (!fits(entry, tensor)) {
        note("it has ", tensor.describe(), " where this program has ", entry.header.describe());
      }
      found[place] = true;
      matched.push_back(&entry);
    }
    for (std::size_t i = 0; i < found.size(); ++i) {
      const bool may_lack = entries_[i].optional || (entries_[i].frozen && found[checksum_of(i)]);
      if (!found[i] && !may_lack) note("it lacks ", entries_[i].header.describe());
    }
    if (count == 0) return matched;
    require(rank_counts < count, file, " holds state for each rank:", differences, and_more(count),
            "\nResume on that many ranks, or divide the state anew with add_per_rank(name, save, load). ",
            "Nothing was changed.");
    throw UsageError(cat(file, " is of another model or optimizer:", differences, and_more(count),
                         "\nRun the program that wrote it, or use another directory. Nothing was changed."));
  }

 private:
  /// The entry's position, or their number if there is none.
  [[nodiscard]] std::size_t find(const std::string& name) const {
    const auto place =
        std::partition_point(by_name_.begin(), by_name_.end(), [&](auto* entry) { return entry->header.name < name; });
    const bool is_there = place != by_name_.end() && (*place)->header.name == name;
    return is_there ? static_cast<std::size_t>(*place - entries_.data()) : entries_.size();
  }

  [[nodiscard]] std::size_t checksum_of(std::size_t e) const { return find(checksum_name(entries_[e].header.name)); }

  static bool fits(const StateTensor& entry, const TensorHeader& saved) {
    if (entry.any_size() && entry.role == StateTensor::Role::per_rank) return true;
    return entry.header.type == saved.type && entry.header.file_type == saved.file_type &&
           (entry.any_size() || entry.header.shape == saved.shape);
  }

  static bool is_of_other_rank_count(const StateTensor& entry, const TensorHeader& saved) {
    return entry.role == StateTensor::Role::per_rank && !entry.any_size() && saved.shape.size() == 2 &&
           saved.shape[0] != entry.header.shape[0];
  }

  std::vector<StateTensor> entries_;
  std::vector<const StateTensor*> by_name_;
  bool sealed_ = false;
};

}  // namespace accel::detail
