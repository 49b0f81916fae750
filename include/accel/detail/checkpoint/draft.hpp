/// @file
/// A checkpoint that is about to be written: its header, and which of its bytes each rank brings from where.
#pragma once

#include <accel/detail/checkpoint/contents.hpp>
#include <accel/job/world.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

enum class Writers : std::uint8_t {
  main,      ///< Rank 0 writes all, and the others send it their shards.
  all,       ///< Each rank writes its shards, and its share of what all have.
  this_one,  ///< No other rank takes part.
};

/// Bytes of one tensor.
struct Extent {
  std::size_t entry;
  std::size_t at;  ///< In the file's data.
  std::size_t bytes;
  const char* address;  ///< Null for a whole tensor that must be put in order, or gathered from its shards on rank 0.
  bool on_host;
};

class Draft {
 public:
  /// `computed` has the result of each entry's `save`, if it has one. Of other ranks than 0, only the sizes count.
  Draft(Header header, const Contents& contents, std::vector<std::string> computed)
      : header_(std::move(header)), entries_(contents.entries()), computed_(std::move(computed)) {
    for (std::size_t e = 0; e < entries_.size(); ++e) {
      if (!contents.is_saved(e, computed_)) continue;
      saved_.push_back(e);
      header_.tensors.push_back(entries_[e].header);
      if (entries_[e].any_size()) header_.tensors.back().shape = {computed_[e].size()};
      data_bytes_ += header_.tensors.back().bytes();
      if (is_divisible(entries_[e])) divisible_bytes_ += entries_[e].header.bytes();
    }
    data_start_ = with_length(encode_header(header_)).size();
  }

  [[nodiscard]] const Header& header() const noexcept { return header_; }
  [[nodiscard]] const std::vector<StateTensor>& entries() const noexcept { return entries_; }
  [[nodiscard]] std::size_t data_start() const noexcept { return data_start_; }
  [[nodiscard]] std::size_t data_bytes() const noexcept { return data_bytes_; }

  /// This rank's, in the file's order. Computed values are borrowed.
  [[nodiscard]] std::vector<Extent> extents(Writers writers, const World& world) const {
    const bool writes_rest = world.rank == 0 || writers == Writers::this_one;
    const std::size_t share_begin = writers == Writers::all ? cut(world.rank, world.size) : 0;
    const std::size_t share_end = writers == Writers::all ? cut(world.rank + 1, world.size)
                                  : writes_rest           ? SIZE_MAX
                                                          : 0;
    std::vector<Extent> extents;
    std::size_t at = 0;
    std::size_t divisible_at = 0;
    for (std::size_t t = 0; t < saved_.size(); at += header_.tensors[t++].bytes()) {
      const std::size_t e = saved_[t];
      const StateTensor& entry = entries_[e];
      const std::size_t bytes = header_.tensors[t].bytes();
      const auto add_pieces = [&](std::size_t from, std::size_t to) {
        for (const Piece& piece : entry.pieces) {
          const std::size_t begin = std::max(from, piece.at);
          const std::size_t end = std::min(to, piece.at + piece.bytes);
          if (begin >= end) continue;
          extents.push_back({e, at + begin, end - begin, static_cast<const char*>(piece.address) + (begin - piece.at),
                             entry.on_host});
        }
      };
      if (is_divisible(entry)) {
        add_pieces(share_begin - std::min(share_begin, divisible_at), share_end - std::min(share_end, divisible_at));
        divisible_at += bytes;
      } else if (entry.strides.empty() ? entry.sharded && writers == Writers::main && world.size > 1
                                       : entry.sharded || writes_rest) {
        extents.push_back({e, at, bytes, nullptr, true});
      } else if (entry.save && writes_rest) {
        extents.push_back({e, at, bytes, computed_[e].data(), true});
      } else if (entry.sharded || writes_rest) {
        add_pieces(0, bytes);
      }
    }
    return extents;
  }

 private:
  /// Whether any rank's copy will do.
  static bool is_divisible(const StateTensor& entry) noexcept {
    return entry.role == StateTensor::Role::trained && !entry.is_programs && !entry.sharded && !entry.save &&
           entry.strides.empty();
  }

  /// Where a rank's share of those begins. No element is cut.
  [[nodiscard]] std::size_t cut(int rank, int ranks) const noexcept {
    return 8 *
           part_begin(divide_up(divisible_bytes_, 8), static_cast<std::size_t>(ranks), static_cast<std::size_t>(rank));
  }

  Header header_;
  const std::vector<StateTensor>& entries_;
  std::vector<std::string> computed_;
  std::vector<std::size_t> saved_;  // The entry of each of the header's tensors.
  std::size_t data_start_ = 0;
  std::size_t data_bytes_ = 0;
  std::size_t divisible_bytes_ = 0;
};

}  // namespace accel::detail
