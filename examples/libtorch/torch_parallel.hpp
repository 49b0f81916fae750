/// @file
/// For programs that use this header already. New ones should use <accel/torch.hpp>: this takes only row-major float
/// weights on the CPU, and must not see `torch::load` or `to()` once it has wrapped a module.
///
/// Autograd adds straight into accel's buckets, and a hook marks each gradient as it is finished. accel clears them
/// after every step, so leave out `zero_grad()`: it detaches them, and the next backward pass throws.
#pragma once

#include <accel/ddp.hpp>

#include <torch/nn/module.h>

template <class Backend>
class TorchParallel : public accel::DataParallel<Backend> {
 public:
  /// Gives every rank rank 0's weights and buffers.
  TorchParallel(accel::ProcessGroup<Backend>& group, torch::nn::Module& module, accel::DataParallelOptions options = {})
      : accel::DataParallel<Backend>(group, describe<accel::Parameter>(module.named_parameters()),
                                     adapt(options, module)),
        tensors_(module.parameters()) {
    for (std::size_t p = 0; p < tensors_.size(); ++p) {
      const torch::Tensor& t = tensors_[p];
      if (!t.requires_grad()) continue;
      t.mutable_grad() = torch::from_blob(this->grad(p), t.sizes(), t.strides(), t.options());
      hook_of(t) = std::make_unique<Ready>(pass_, p, std::move(hook_of(t)));
    }
  }

  /// Leaves a plain module behind.
  ~TorchParallel() {
    for (const torch::Tensor& t : tensors_) {
      if (t.grad().defined()) t.mutable_grad().reset();
      if (t.requires_grad()) hook_of(t).reset();
    }
  }

  /// In place of `loss.backward()`, for a loss that is the mean over `count` samples or tokens.
  void backward(const torch::Tensor& loss, std::int64_t count, const accel::PassOptions& options = {}) {
    if (count == 0) return;  // A mean over nothing is NaN.
    pass_ = this->backward_pass(options);
    pass_->count(count);
    pass_->loss(loss.item<double>());
    loss.backward(torch::full_like(loss, *pass_->loss_scale()));
  }

  /// With `.sharded`, give the optimizer these in place of `module.parameters()`, and it holds 1/N of the state.
  [[nodiscard]] std::vector<torch::Tensor> shard_views() const {
    std::vector<torch::Tensor> views;
    for (const accel::Slice& slice : this->shard().slices) {
      const auto view = [&](float* all) {
        return torch::from_blob(all + slice.offset, static_cast<long>(slice.count));
      };
      views.push_back(view(tensors_[slice.parameter].template data_ptr<float>()));
      views.back().mutable_grad() = view(this->grad(slice.parameter));
    }
    return views;
  }

 private:
  using Hook = std::unique_ptr<torch::autograd::PostAccumulateGradHook>;
  using Pass = std::optional<accel::BackwardPass<Backend>>;

  struct Ready : torch::autograd::PostAccumulateGradHook {
    const Pass& pass;
    std::size_t parameter;
    Hook earlier;  // A tensor that is registered under two names has two.

    Ready(const Pass& current, std::size_t p, Hook hook) : pass(current), parameter(p), earlier(std::move(hook)) {}

    void operator()(const torch::Tensor& tensor) override {
      TORCH_CHECK(pass, "Call TorchParallel::backward(loss, count) in place of loss.backward().");
      if (earlier) (*earlier)(tensor);
      pass->ready(parameter, tensor.grad().data_ptr());
    }
  };

  static Hook& hook_of(const torch::Tensor& tensor) { return torch::autograd::impl::post_acc_grad_hooks(tensor); }

  template <class Description>
  static std::vector<Description> describe(const torch::OrderedDict<std::string, torch::Tensor>& tensors) {
    std::vector<Description> list;
    for (const auto& item : tensors) {
      const torch::Tensor& t = item.value();
      TORCH_CHECK(t.is_cpu() && t.is_non_overlapping_and_dense(), item.key(), " must be a dense tensor on the CPU.");
      list.push_back({item.key(), {t.sizes().begin(), t.sizes().end()}});
      list.back().data =
          t.dtype() == torch::kLong ? accel::AnyPointer(t.data_ptr<std::int64_t>()) : t.data_ptr<float>();
      if constexpr (std::same_as<Description, accel::Parameter>) list.back().frozen = !t.requires_grad();
    }
    return list;
  }

  static const accel::DataParallelOptions& adapt(accel::DataParallelOptions& options, torch::nn::Module& module) {
    options.loss = accel::LossKind::mean;
    options.buffers = describe<accel::Tensor>(module.named_buffers());
    return options;
  }

  std::vector<torch::Tensor> tensors_;
  Pass pass_;
};
