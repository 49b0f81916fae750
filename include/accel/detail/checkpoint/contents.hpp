/// @file
/// What a checkpoint holds, and where this rank has it. Each tensor is stored whole under its name, so the file shows
/// nothing of the rank count, the buckets or the shards.
#pragma once

#include <accel/detail/checkpoint/format.hpp>
#include <accel/detail/step/shard_plan.hpp>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

/// `bytes` of a tensor, from byte `at` of it on.
struct Piece {
  std::size_t at;
  std::size_t bytes;
  void* address;
};

struct Entry {
  TensorHeader header;
  std::vector<Piece> pieces = {};
  bool on_host = false;
  bool sharded = false;  ///< Each byte is on one rank alone.

  /// In place of pieces, for what is not lying in memory. A `u8` one may change its size, and has no shape till then.
  std::function<std::string()> save = {};
  std::function<void(std::string_view)> load = {};

  [[nodiscard]] bool any_size() const noexcept { return save && header.type == DataType::u8; }
};

class Contents {
 public:
  void add(Entry entry) {
    require(!sealed_, quote(entry.header.name), " was added to Checkpoints after resume(), so it was not restored. ",
            "Add everything first.");
    entries_.push_back(std::move(entry));
  }

  void add(std::string name, const std::vector<std::size_t>& shape, AnyPointer data, bool on_host) {
    Entry entry{{std::move(name), shape, data.type}, {}, on_host};
    require(data || entry.header.bytes() == 0, entry.header.describe(), " has no data. Give its address.");
    entry.pieces.push_back({0, entry.header.bytes(), data.address});
    add(std::move(entry));
  }

  /// An array laid out as `shard` says, as one tensor for each trained parameter.
  void add_state(const std::string& prefix, const BucketPlan& plan, const Shard& shard, AnyPointer data, bool on_host) {
    const std::size_t width = size_of(data.type);
    std::vector<std::vector<Piece>> pieces(plan.parameters.size());
    for (const Slice& slice : shard.slices) {
      pieces[slice.parameter].push_back({slice.offset * width, slice.count * width, (data + slice.state).address});
    }
    for (std::size_t p = 0; p < pieces.size(); ++p) {
      const Parameter& parameter = plan.parameters[p];
      if (plan.tied_to[p] != p || parameter.frozen) continue;
      add({{prefix + parameter.name, parameter.shape, data.type}, std::move(pieces[p]), on_host, plan.sharded});
    }
  }

  /// Ends the adding, and returns what ranks must agree on. Wide types go first, which keeps every tensor aligned.
  std::string seal() {
    sealed_ = true;
    std::vector<Entry> ordered;
    for (const std::size_t width : {8U, 4U, 2U, 1U}) {
      for (Entry& entry : entries_) {
        if (size_of(entry.header.type) == width) ordered.push_back(std::move(entry));
      }
    }
    entries_ = std::move(ordered);
    std::string text;
    for (Entry& entry : entries_) {
      by_name_.push_back(&entry);
      text += cat(entry.header.describe(), '\n');
    }
    std::sort(by_name_.begin(), by_name_.end(), [](auto* a, auto* b) { return a->header.name < b->header.name; });
    for (std::size_t i = 0; i < by_name_.size(); ++i) {
      const std::string& name = by_name_[i]->header.name;
      require(i == 0 || name != by_name_[i - 1]->header.name, "two tensors of a checkpoint are called ", quote(name),
              ". Give each its own name.");
      require(is_utf8(name), "the name ", quote(name), " is not UTF-8, which a safetensors file needs.");
    }
    return text;
  }

  [[nodiscard]] bool sealed() const noexcept { return sealed_; }
  [[nodiscard]] const std::vector<Entry>& entries() const noexcept { return entries_; }

  /// The entry for each of a file's tensors. Throws unless the file has exactly what was added.
  [[nodiscard]] std::vector<const Entry*> match(const Header& header, const std::string& file) const {
    const auto refuse = [&](const auto&... difference) {
      throw UsageError(cat(file, " is of another model or optimizer: ", difference...,
                           ". Run the program that wrote it, or use another directory. Nothing was changed."));
    };
    std::vector<const Entry*> matched;
    std::vector<bool> found(entries_.size());
    for (const TensorHeader& tensor : header.tensors) {
      const auto place = std::partition_point(by_name_.begin(), by_name_.end(),
                                              [&](auto* entry) { return entry->header.name < tensor.name; });
      if (place == by_name_.end() || (*place)->header.name != tensor.name) {
        refuse("it has ", tensor.describe(), ", which this program does not");
      }
      const Entry& entry = **place;
      if (entry.header.type != tensor.type || (!entry.any_size() && entry.header.shape != tensor.shape)) {
        refuse("it has ", tensor.describe(), " where this program has ", entry.header.describe());
      }
      found[static_cast<std::size_t>(&entry - entries_.data())] = true;
      matched.push_back(&entry);
    }
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (!found[i]) refuse("it lacks ", entries_[i].header.describe());
    }
    return matched;
  }

 private:
  std::vector<Entry> entries_;
  std::vector<const Entry*> by_name_;
  bool sealed_ = false;
};

}  // namespace accel::detail
