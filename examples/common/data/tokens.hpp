/// @file
/// Token sequences, stored end to end: all that the model knows of the data.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace seq2seq {

using Tokens = std::vector<int>;

class Sequences {
 public:
  void push_back(std::span<const int> sequence) {
    tokens_.insert(tokens_.end(), sequence.begin(), sequence.end());
    starts_.push_back(tokens_.size());
  }
  [[nodiscard]] std::size_t size() const { return starts_.size() - 1; }
  [[nodiscard]] std::span<const int> operator[](std::size_t index) const {
    return {tokens_.data() + starts_[index], starts_[index + 1] - starts_[index]};
  }

 private:
  Tokens tokens_;
  std::vector<std::size_t> starts_{0};
};

struct Pairs {
  Sequences sources, targets;
  [[nodiscard]] std::size_t size() const { return sources.size(); }
};

}  // namespace seq2seq
