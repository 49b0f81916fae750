// An allreduce that is made of sends and receives alone. Lesson 4 explains it, and lesson 5 times it.
#pragma once

#include <accel/ddp.hpp>

#include <cstddef>
#include <span>
#include <vector>

namespace course {

class Ring {
 public:
  explicit Ring(accel::ProcessGroup<accel::Shm>& group) : group_(group) {}

  /// Sends `out` to the next rank, while a chunk comes from the previous one and replaces `in`.
  void pass(std::span<const float> out, std::span<float> in) {
    const int next = (group_.rank() + 1) % group_.size();
    const int previous = (group_.rank() + group_.size() - 1) % group_.size();
    group_.send_receive({accel::Transfer::send(out, next), accel::Transfer::receive(in, previous)});
    sent_ += out.size();
  }

  /// The same, but the chunk that comes is added to `sum`.
  void pass_and_add(std::span<const float> out, std::span<float> sum) {
    incoming_.resize(sum.size());
    pass(out, incoming_);
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += incoming_[i];
  }

  void all_reduce(std::span<float> data, const auto& after_round) {
    const int rank = group_.rank();
    for (int round = 0; round < group_.size() - 1; ++round) {
      pass_and_add(chunk(data, rank - round - 1), chunk(data, rank - round - 2));
      after_round("reduce-scatter");
    }
    // Now rank r has the whole sum of chunk r.
    for (int round = 0; round < group_.size() - 1; ++round) {
      pass(chunk(data, rank - round), chunk(data, rank - round - 1));
      after_round("all-gather");
    }
  }

  /// How many numbers this rank has sent.
  [[nodiscard]] std::size_t sent() const { return sent_; }

 private:
  /// One of as many parts as there are ranks. The numbers wrap around, so -1 is the last.
  [[nodiscard]] std::span<float> chunk(std::span<float> data, int number) const {
    const auto ranks = static_cast<std::size_t>(group_.size());
    const auto index = static_cast<std::size_t>(number + group_.size()) % ranks;
    const std::size_t first = index * data.size() / ranks;
    return data.subspan(first, (index + 1) * data.size() / ranks - first);
  }

  accel::ProcessGroup<accel::Shm>& group_;
  std::vector<float> incoming_;
  std::size_t sent_ = 0;
};

}  // namespace course
