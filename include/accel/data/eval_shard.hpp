/// @file
/// A rank's share of an evaluation set.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/bits.hpp>
#include <accel/detail/base/indexed.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

namespace accel {

namespace detail {
struct EvalPartition;
}  // namespace detail

/// The samples of an evaluation set that this rank evaluates. The set is cut into batches, which go to the ranks in
/// turn, and nothing is padded or repeated. The batches are the same on any rank count, so rounding inside a batch
/// cannot make a score depend on that count.
class EvalShard {
 public:
  class Batches;

  /// The share of rank `rank` out of `ranks`. It needs no group. With one, use `eval_shard`.
  EvalShard(int rank, int ranks, std::size_t size, std::size_t batch = 1)
      : rank_(static_cast<std::size_t>(rank)), ranks_(static_cast<std::size_t>(ranks)), last_(size) {
    detail::require(rank >= 0 && rank < ranks && batch > 0 && size <= std::size_t{1} << 40U,
                    "eval_shard was given rank ", rank, " of ", ranks, ", ", size, " samples and a batch of ", batch,
                    ". It needs a rank from 0, at most 2^40 samples, and a batch above 0.");
    batch_ = std::min(batch, std::max<std::size_t>(size, 1));
  }

  /// The positions of this rank's samples in the data set, in ascending order.
  [[nodiscard]] std::vector<std::size_t> indices() const { return indices_of(rank_); }

  /// Cuts the shard into rounds, to evaluate and gather it in parts. Each round is an EvalShard with one batch for this
  /// rank, or none if the data has run out. All ranks make the same number of rounds, so a collective inside the loop
  /// is safe, and the rounds' results follow one another in the order of the data set.
  [[nodiscard]] Batches batches() const noexcept;

  /// The first sample of all ranks' shards together.
  [[nodiscard]] std::size_t first() const noexcept { return first_; }

  /// One past the last sample of all ranks' shards together.
  [[nodiscard]] std::size_t last() const noexcept { return last_; }

 private:
  friend detail::EvalPartition;

  [[nodiscard]] std::vector<std::size_t> indices_of(std::size_t rank) const {
    std::vector<std::size_t> indices;
    for (std::size_t start = first_ + rank * batch_; start < last_; start += ranks_ * batch_) {
      for (std::size_t i = start; i < std::min(start + batch_, last_); ++i) indices.push_back(i);
    }
    return indices;
  }

  std::size_t rank_;
  std::size_t ranks_;
  std::size_t first_ = 0;
  std::size_t last_;
  std::size_t batch_ = 1;
};

/// The range of rounds that EvalShard::batches returns. It has `begin`, `end` and `empty` too.
class EvalShard::Batches : public detail::Indexed<Batches> {
 public:
  /// @private
  explicit Batches(const EvalShard& whole) noexcept : whole_(whole), turn_(whole.ranks_ * whole.batch_) {}

  /// The number of rounds, which is the same on all ranks.
  [[nodiscard]] std::size_t size() const noexcept { return detail::divide_up(whole_.last_ - whole_.first_, turn_); }

  /// This rank's shard in round `i`.
  [[nodiscard]] EvalShard operator[](std::size_t i) const noexcept {
    EvalShard part = whole_;
    part.first_ += i * turn_;
    part.last_ = std::min(part.first_ + turn_, whole_.last_);
    return part;
  }

 private:
  EvalShard whole_;
  std::size_t turn_;
};

/// What gather_for_eval needs to know of a shard.
struct detail::EvalPartition {
  const EvalShard& shard;

  [[nodiscard]] std::vector<std::size_t> indices_of(std::size_t rank) const { return shard.indices_of(rank); }

  [[nodiscard]] bool is_for(int rank, int ranks) const noexcept {
    return shard.rank_ == static_cast<std::size_t>(rank) && shard.ranks_ == static_cast<std::size_t>(ranks);
  }

  [[nodiscard]] std::string describe() const {
    return cat("samples ", shard.first_, " to ", shard.last_, " in batches of ", shard.batch_, " over ", shard.ranks_,
               " ranks");
  }
};

inline EvalShard::Batches EvalShard::batches() const noexcept { return Batches(*this); }

/// This rank's share of an evaluation set of `size` samples, in batches of `batch`.
template <class Group>
[[nodiscard]] EvalShard eval_shard(const Group& group, std::size_t size, std::size_t batch = 1) {
  return {group.rank(), group.size(), size, batch};
}

}  // namespace accel
