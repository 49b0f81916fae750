/// @file
/// A rank's share of an evaluation set. The set is cut into the same batches on any rank count, so rounding inside a
/// batch cannot make a score depend on it. Batches go to the ranks round-robin, and nothing is padded or repeated.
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

class EvalShard {
 public:
  class Batches;

  /// Needs no group.
  EvalShard(int rank, int ranks, std::size_t size, std::size_t batch = 1)
      : rank_(static_cast<std::size_t>(rank)), ranks_(static_cast<std::size_t>(ranks)), last_(size) {
    detail::require(rank >= 0 && rank < ranks && batch > 0 && size <= std::size_t{1} << 40U,
                    "eval_shard was given rank ", rank, " of ", ranks, ", ", size, " samples and a batch of ", batch,
                    ". It needs a rank from 0, at most 2^40 samples, and a batch above 0.");
    batch_ = std::min(batch, std::max<std::size_t>(size, 1));
  }

  /// This rank's samples, ascending.
  [[nodiscard]] std::vector<std::size_t> indices() const { return indices_of(rank_); }

  /// A shard for each round, holding one batch of this rank or none. All ranks get the same number of rounds, so each
  /// can be gathered by itself, and the results follow one another in data-set order.
  [[nodiscard]] Batches batches() const noexcept;

  /// The samples of all ranks together are [first(), last()).
  [[nodiscard]] std::size_t first() const noexcept { return first_; }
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

class EvalShard::Batches : public detail::Indexed<Batches> {
 public:
  explicit Batches(const EvalShard& whole) noexcept : whole_(whole), turn_(whole.ranks_ * whole.batch_) {}

  [[nodiscard]] std::size_t size() const noexcept { return detail::divide_up(whole_.last_ - whole_.first_, turn_); }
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

template <class Group>
[[nodiscard]] EvalShard eval_shard(const Group& group, std::size_t size, std::size_t batch = 1) {
  return {group.rank(), group.size(), size, batch};
}

}  // namespace accel
