/// @file
/// A stand-in for a backward pass, which keeps what the model gives it.
#pragma once

#include <doctest/doctest.h>

#include <cstddef>
#include <stdexcept>
#include <vector>

#include "small_task.hpp"

namespace seq2seq::test {

struct Outcome {
  float loss = 0;
  std::size_t count = 0;
  std::vector<std::vector<float>> gradients{};

  [[nodiscard]] std::vector<float> flat() const {
    std::vector<float> all;
    for (const auto& gradient : gradients) all.insert(all.end(), gradient.begin(), gradient.end());
    return all;
  }
};

/// Reads each gradient at the moment it is marked ready, so a later write shows as a wrong gradient.
class RecordingPass {
 public:
  RecordingPass(Storage& storage, const Model& model, float scale)
      : storage_(storage), scale_(storage.allocate_array<float>(1)), unready_(model.parameters().size()) {
    storage.upload(scale_, &scale, sizeof scale);
    for (const auto& parameter : model.parameters()) {
      const auto size = static_cast<int>(size_of(parameter));
      gradients_.push_back(storage.allocate_array<float>(size));
      outcome_.gradients.emplace_back(size);
    }
  }

  [[nodiscard]] const float* loss_scale() const { return scale_; }
  [[nodiscard]] float* grad(std::size_t index) const { return gradients_.at(index); }
  [[noreturn]] static accel::UnitScope use(std::size_t /*unit*/) { throw std::logic_error("it has no units."); }
  void loss(const float* sum) { storage_.download(&outcome_.loss, sum, sizeof(float)); }
  void count(std::size_t tokens) { outcome_.count = tokens; }
  void ready(std::size_t index) {
    in_backward_order_ = in_backward_order_ && index == --unready_;
    auto& gradient = outcome_.gradients.at(index);
    storage_.download(gradient.data(), grad(index), gradient.size() * sizeof(float));
  }

  [[nodiscard]] const Outcome& outcome() const {
    REQUIRE((in_backward_order_ && unready_ == 0));
    return outcome_;
  }

 private:
  Storage& storage_;
  float* scale_;
  std::vector<float*> gradients_;
  std::size_t unready_;
  bool in_backward_order_ = true;
  Outcome outcome_;
};

}  // namespace seq2seq::test
