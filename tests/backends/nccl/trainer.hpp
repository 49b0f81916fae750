/// @file
/// The smallest training loop that uses the whole step. Its backward pass is a copy, so it needs no kernel and no wait.
#pragma once

#include <accel/ddp.hpp>

#include <cstddef>
#include <string>
#include <vector>

namespace test {

/// Every gradient of rank r is 2(r + 1), so a step of plain SGD on N ranks lowers every weight by N + 1.
template <class B>
class Trainer {
  using Floats = accel::Buffer<float, typename B::Device>;

 public:
  Trainer(accel::ProcessGroup<B>& group, std::size_t tensors, std::size_t size,
          const accel::DataParallelOptions& options = {})
      : group_(group),
        size_(size),
        weights_(group.device(), tensors * size),
        gradient_(group.device(), size),
        ddp(group, parameters(), options) {
    group.copy(std::vector<float>(size, 2.0F * static_cast<float>(group.rank() + 1)), gradient_);
  }

  void write_gradient(const accel::BackwardPass<B>& pass, std::size_t p, typename B::Device::Stream& stream) {
    stream.copy(pass.grad(p), gradient_.data(), size_ * sizeof(float));
  }

  /// `after_each()` runs when a gradient has been marked ready.
  template <class Optimizer, class Action>
  void step(Optimizer& optimizer, const Action& after_each) {
    const auto pass = ddp.backward_pass({.last = true});
    (void)pass.loss_scale();  // Only tests that ignore the values turn scaling on.
    for (std::size_t p = ddp.parameters().size(); p-- > 0; after_each()) {
      write_gradient(pass, p, group_.stream());
      pass.ready(p);
    }
    ddp.step(optimizer);
  }

  template <class Optimizer>
  void step(Optimizer& optimizer) {
    step(optimizer, [] {});
  }

  /// Whether the weights are those of so many steps of SGD at a rate of 1.
  [[nodiscard]] bool has_made(int steps) {
    return group_.to_host(weights_) == std::vector(weights_.size(), static_cast<float>(-steps * (group_.size() + 1)));
  }

 private:
  std::vector<accel::Parameter> parameters() {
    std::vector<accel::Parameter> list;
    for (std::size_t at = 0; at < weights_.size(); at += size_) {
      list.push_back({.name = "p" + std::to_string(list.size()), .shape = {size_}, .data = weights_.data() + at});
    }
    return list;
  }

  accel::ProcessGroup<B>& group_;
  std::size_t size_;
  Floats weights_;
  Floats gradient_;

 public:
  accel::DataParallel<B> ddp;
};

/// Three tensors in three buckets. Returns whether the weights end as they should.
template <class B>
bool train_briefly(accel::ProcessGroup<B>& group, int steps) {
  Trainer trainer(group, 3, 64, {.buckets = {.bytes = 256, .first_bytes = 256}});
  accel::Sgd optimizer(trainer.ddp, {.lr = 1.0});
  for (int step = 0; step < steps; ++step) trainer.step(optimizer);
  return trainer.has_made(steps);
}

}  // namespace test
