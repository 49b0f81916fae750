/// @file
/// The smallest training loop over units, with a layer in each. Its passes are copies, so they need no wait.
#pragma once

#include <accel/ddp.hpp>

#include <cstddef>
#include <string>
#include <vector>

namespace test {

/// `T` is the type of the working weights and of the gradients.
template <class B, class T = float>
class UnitTrainer {
 public:
  UnitTrainer(accel::ProcessGroup<B>& group, std::size_t layers, std::size_t width, accel::Sharding level)
      : group_(group),
        layers_(layers),
        scratch_(group.device(), width),
        ddp(group, parameters(width), options(level)),
        optimizer(ddp) {}

  void forward(std::size_t layer) {
    const auto scope = ddp.use(layer);
    copy(scratch_.data(), ddp.template weights<T>(2 * layer));
  }

  void passes() {
    const auto pass = ddp.backward_pass();
    for (std::size_t l = 0; l < layers_; ++l) forward(l);
    for (std::size_t l = layers_; l-- > 0;) {
      const auto scope = pass.use(l);
      copy(pass.template grad<T>(2 * l), ddp.template weights<T>(2 * l));
      pass.ready(2 * l + 1);
      pass.ready(2 * l);
    }
  }

  void step() {
    passes();
    ddp.step(optimizer);
  }

 private:
  void copy(T* to, const T* from) { group_.stream().copy(to, from, scratch_.size() * sizeof(T)); }

  [[nodiscard]] std::vector<accel::Parameter> parameters(std::size_t width) const {
    std::vector<accel::Parameter> list;
    list.reserve(2 * layers_);
    for (std::size_t p = 0; p < 2 * layers_; ++p) {
      list.push_back(
          {.name = std::to_string(p), .shape = {p % 2 == 0 ? width : 1, width}, .working_type = accel::data_type<T>});
    }
    return list;
  }

  [[nodiscard]] accel::DataParallelOptions options(accel::Sharding level) const {
    accel::DataParallelOptions all{
        .buckets = {.gradient_type = accel::data_type<T>}, .check_replicas_every = 0, .sharding = level};
    for (std::size_t l = 0; l < layers_; ++l) all.units.push_back({std::to_string(l), {2 * l, 2 * l + 1}});
    return all;
  }

  accel::ProcessGroup<B>& group_;
  std::size_t layers_;
  accel::Buffer<T, typename B::Device> scratch_;

 public:
  accel::DataParallel<B> ddp;
  accel::AdamW<B> optimizer;
};

}  // namespace test
