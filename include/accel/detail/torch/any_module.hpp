/// @file
/// One view of libtorch's two kinds of module.
#pragma once

#include <accel/core/error.hpp>

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace accel::detail {

/// A borrowed `torch::nn` module, in any of its forms, or a TorchScript one.
class AnyTorchModule {
 public:
  struct Named {
    std::string name;
    torch::Tensor tensor;
    bool is_parameter;
  };

  AnyTorchModule(torch::nn::Module& module) : module_(&module) {}
  template <std::derived_from<torch::nn::Module> T>
  AnyTorchModule(const std::shared_ptr<T>& module) : module_(module.get()) {}
  template <class T>
  AnyTorchModule(const torch::nn::ModuleHolder<T>& module) : AnyTorchModule(module.ptr()) {}
  AnyTorchModule(const torch::jit::Module& module) : script_(module) {}

  /// Null for TorchScript.
  [[nodiscard]] torch::nn::Module* nn() const noexcept { return module_; }

  [[nodiscard]] std::vector<Named> tensors() const {
    std::vector<Named> all;
    const auto add = [&](const std::string& name, const torch::Tensor& tensor, bool is_parameter) {
      if (tensor.defined()) all.push_back({name, tensor, is_parameter});
    };
    if (script_) {
      for (const auto& item : script_->named_parameters()) add(item.name, item.value, true);
      for (const auto& item : script_->named_buffers()) add(item.name, item.value, false);
    } else {
      require(module_ != nullptr, "TorchParallel was given a null module.");
      for (const auto& item : module_->named_parameters()) add(item.key(), item.value(), true);
      for (const auto& item : module_->named_buffers()) add(item.key(), item.value(), false);
    }
    return all;
  }

  /// Makes `tensor` a TorchScript module's buffer again.
  void put_back(const std::string& name, const torch::Tensor& tensor) const {
    torch::jit::Module owner = script_.value();
    std::size_t start = 0;
    for (std::size_t dot = 0; (dot = name.find('.', start)) != std::string::npos; start = dot + 1)
      owner = owner.attr(name.substr(start, dot - start)).toModule();
    owner.setattr(name.substr(start), tensor);
  }

 private:
  torch::nn::Module* module_ = nullptr;
  std::optional<torch::jit::Module> script_;
};

}  // namespace accel::detail
