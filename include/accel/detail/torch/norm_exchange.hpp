/// @file
/// The sums over ranks that synchronised batch norms need.
///
/// Ranks may differ in their numbers of passes, and may have none. So all calls have one size, and say which layer they
/// are for. A rank that has come to the step's end adds zeros to the others' calls, and updates its running statistics
/// from them, until all have come there.
#pragma once

#include <accel/core/error.hpp>

#include <torch/types.h>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace accel::detail {

class NormExchange {
 public:
  /// Doubles: the values in each channel, and two sums by channel.
  struct Sums {
    torch::Tensor count, first, second;
  };
  using Update = std::function<void(const Sums&)>;

  NormExchange(torch::Device device, std::function<void(const torch::Tensor&)> all_reduce)
      : all_reduce_(std::move(all_reduce)),
        disagreed_(torch::zeros({}, torch::TensorOptions(device).dtype(torch::kDouble))) {}

  /// `update` gets the sums of each forward pass. Returns the layer's number.
  std::size_t add_layer(std::int64_t channels, Update update) {
    width_ = std::max(width_, channels);
    layers_.push_back({channels, std::move(update)});
    return layers_.size() - 1;
  }
  [[nodiscard]] bool empty() const noexcept { return layers_.empty(); }

  /// A collective call. The host does not wait for a GPU.
  Sums sum(std::size_t layer, bool forward, std::int64_t count, const torch::Tensor& first,
           const torch::Tensor& second) {
    const auto tag = static_cast<std::int64_t>(2 * layer + (forward ? 0 : 1));
    const torch::Tensor row = new_row();
    Sums sums = sums_in(row, layer);
    row[ranks_at].fill_(1);
    row[tag_at].fill_(tag);
    sums.count.fill_(count);
    sums.first.copy_(first);
    sums.second.copy_(second);
    all_reduce_(row);
    disagreed_ += row[tag_at] != row[ranks_at] * tag;
    if (forward) layers_[layer].update(sums);
    return sums;
  }

  /// A collective call, at a step's end. The host waits.
  void serve() {
    const torch::NoGradGuard no_grad;
    for (;;) {
      const torch::Tensor row = new_row();
      all_reduce_(row);
      const torch::Tensor on_host = row.narrow(0, 0, header).cpu();
      const double* const values = on_host.const_data_ptr<double>();
      require(values[disagreed_at] == 0, "ranks were at different SyncBatchNorm layers at the same time. All passes ",
              "must run the same layers in the same order, each followed by its backward pass.");
      if (values[ranks_at] == 0) return;
      const auto tag = static_cast<std::size_t>(values[tag_at] / values[ranks_at]);
      if (tag % 2 == 0) layers_.at(tag / 2).update(sums_in(row, tag / 2));
    }
  }

 private:
  enum Place : std::uint8_t { ranks_at, tag_at, disagreed_at, count_at, header };

  struct Layer {
    std::int64_t channels;
    Update update;
  };

  [[nodiscard]] torch::Tensor new_row() const {
    torch::Tensor row = torch::zeros({header + 2 * width_}, disagreed_.options());
    row[disagreed_at].copy_(disagreed_);
    return row;
  }

  [[nodiscard]] Sums sums_in(const torch::Tensor& row, std::size_t layer) const {
    const std::int64_t channels = layers_[layer].channels;
    return {row[count_at], row.narrow(0, header, channels), row.narrow(0, header + width_, channels)};
  }

  std::function<void(const torch::Tensor&)> all_reduce_;
  torch::Tensor disagreed_;
  std::vector<Layer> layers_;
  std::int64_t width_ = 0;
};

}  // namespace accel::detail
