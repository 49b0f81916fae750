/// @file
/// Batch norm over the batches of all ranks.
#pragma once

#include <accel/detail/torch/norm_exchange.hpp>

#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/modules/batchnorm.h>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ostream>
#include <tuple>
#include <utility>
#include <vector>

namespace accel {

namespace detail {

/// A layer's place in an exchange, which goes when its TorchParallel does.
struct NormLink : torch::CustomClassHolder {
  std::weak_ptr<NormExchange> exchange;
  std::size_t layer;

  NormLink(std::weak_ptr<NormExchange> to, std::size_t number) : exchange(std::move(to)), layer(number) {}

  [[nodiscard]] NormExchange::Sums sum(bool forward, const torch::Tensor& input, const torch::Tensor& first,
                                       const torch::Tensor& second) const {
    const std::shared_ptr<NormExchange> living = exchange.lock();
    require(living != nullptr, "a backward pass reached a SyncBatchNorm whose TorchParallel has been destroyed.");
    return living->sum(layer, forward, input.numel() / input.size(1), first, second);
  }
};

/// The mean and the biased variance, from the sums of the values and of their squares.
inline std::pair<torch::Tensor, torch::Tensor> moments(const NormExchange::Sums& sums) {
  const torch::Tensor count = sums.count.clamp_min(1);
  torch::Tensor mean = sums.first / count;
  return {mean, (sums.second / count - mean * mean).clamp_min(0)};
}

/// It computes in float and sums over ranks in double. Of the activations it keeps only its input.
struct SyncBatchNormFunction : torch::autograd::Function<SyncBatchNormFunction> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;

  static torch::Tensor forward(Context* context, const torch::Tensor& input, const torch::Tensor& weight,
                               const torch::Tensor& bias, double epsilon, const c10::intrusive_ptr<NormLink>& link) {
    const torch::Tensor x = input.to(torch::kFloat);
    const std::int64_t count = x.numel() / x.size(1);
    torch::Tensor mean = torch::zeros_like(weight);
    torch::Tensor variance = mean;
    if (count > 0) std::tie(mean, variance) = torch::batch_norm_update_stats(x, {}, {}, 0);
    mean = mean.to(torch::kDouble);
    std::tie(mean, variance) = moments(link->sum(true, x, mean * count, (variance + mean * mean) * count));
    mean = mean.to(torch::kFloat);
    context->save_for_backward({input, weight, mean, (variance + epsilon).rsqrt().to(torch::kFloat)});
    context->saved_data["link"] = torch::IValue::make_capsule(link);
    if (count == 0) return input.clone();
    return std::get<0>(torch::native_batch_norm(x, weight, bias, mean, variance.to(torch::kFloat), false, 0, epsilon))
        .to(input.dtype());
  }

  // NOLINTNEXTLINE(performance-unnecessary-value-param): libtorch's signature.
  static Tensors backward(Context* context, Tensors gradients) {
    require(!torch::GradMode::is_enabled(), "SyncBatchNorm has no second derivative. Leave out create_graph.");
    const Tensors saved = context->get_saved_variables();
    const auto& [input, weight, mean, inverse] = std::tie(saved[0], saved[1], saved[2], saved[3]);
    const torch::Tensor x = input.to(torch::kFloat);
    const torch::Tensor dy = gradients[0].to(torch::kFloat);
    torch::Tensor d_weight = torch::zeros_like(weight);
    torch::Tensor d_bias = torch::zeros_like(weight);
    if (x.numel() > 0) {
      std::tie(std::ignore, d_weight, d_bias) =
          torch::native_batch_norm_backward(dy, x, weight, {}, {}, mean, inverse, true, 0, {false, true, true});
    }
    const auto link = c10::static_intrusive_pointer_cast<NormLink>(context->saved_data["link"].toCapsule());
    const NormExchange::Sums all = link->sum(false, x, d_bias, d_weight);

    std::vector<std::int64_t> shape(static_cast<std::size_t>(x.dim()), 1);
    shape[1] = x.size(1);
    const auto by_channel = [&](const torch::Tensor& values) { return values.to(torch::kFloat).view(shape); };
    const torch::Tensor scale = weight * inverse;
    const torch::Tensor share = -scale / all.count.clamp_min(1);
    const torch::Tensor dx = (x - by_channel(mean))
                                 .mul_(by_channel(share * inverse * all.second))
                                 .add_(by_channel(share * all.first))
                                 .addcmul_(dy, by_channel(scale));
    return {dx.to(input.dtype()), d_weight, d_bias, {}, {}};
  }
};

}  // namespace detail

/// A batch norm that takes its statistics from the batches of all ranks. It replaces `BatchNorm1d`, `2d` and `3d`, with
/// the same options and the same names for its tensors. Use it through SyncBatchNorm.
class SyncBatchNormImpl : public torch::nn::BatchNormImplBase<0, SyncBatchNormImpl> {
 public:
  using BatchNormImplBase::BatchNormImplBase;

  /// Normalises `input`, whose second dimension is the channels. In training mode, and while a TorchParallel wraps the
  /// module, this and its backward pass are collective calls. Otherwise it is a plain batch norm.
  torch::Tensor forward(const torch::Tensor& input) {
    if (!is_training() || !link_ || link_->exchange.expired()) return BatchNormImplBase::forward(input);
    _check_input_dim(input);
    const auto floats = [&](const torch::Tensor& tensor, float absent) {
      return tensor.defined() ? tensor.to(torch::kFloat)
                              : torch::full({input.size(1)}, absent, input.options().dtype(torch::kFloat));
    };
    return detail::SyncBatchNormFunction::apply(input, floats(weight, 1), floats(bias, 0), options.eps(), link_);
  }

  /// `clone()` calls this on the copy, which no TorchParallel wraps.
  /// @private
  void reset() override {
    link_.reset();
    BatchNormImplBase::reset();
  }

  /// @private
  void pretty_print(std::ostream& stream) const override {
    stream << "accel::SyncBatchNorm(" << options.num_features() << ')';
  }

  /// @private
  void join(const std::shared_ptr<detail::NormExchange>& exchange) {
    const auto update = [this](const detail::NormExchange::Sums& sums) { update_running_statistics(sums); };
    link_ = c10::make_intrusive<detail::NormLink>(exchange, exchange->add_layer(options.num_features(), update));
  }

 protected:
  void _check_input_dim(
      const torch::Tensor& input) override {  // NOLINT(readability-identifier-naming): libtorch's name.
    detail::require(input.dim() >= 2 && input.size(1) == options.num_features(), "a SyncBatchNorm of ",
                    options.num_features(), " channels was given ", c10::str(input.sizes()),
                    ". The channels must be the second dimension.");
  }

 private:
  void update_running_statistics(const detail::NormExchange::Sums& sums) {
    if (!options.track_running_stats()) return;
    const auto [mean, variance] = detail::moments(sums);
    torch::Tensor rate = (sums.count > 0).to(torch::kDouble);
    num_batches_tracked += rate.to(torch::kLong);
    const std::optional<double> momentum = options.momentum();
    rate = momentum ? rate * *momentum : rate / num_batches_tracked.clamp_min(1);
    running_mean.copy_(running_mean + rate * (mean - running_mean));
    running_var.copy_(running_var + rate * (variance * sums.count / (sums.count - 1).clamp_min(1) - running_var));
  }

  c10::intrusive_ptr<detail::NormLink> link_;
};

/// The module holder for SyncBatchNormImpl, as `torch::nn::BatchNorm2d` is for its implementation. It is made from
/// `torch::nn::BatchNormOptions`.
TORCH_MODULE(SyncBatchNorm);

}  // namespace accel
