/// @file
/// One view of libtorch's two kinds of module.
#pragma once

#include <accel/core/error.hpp>

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <algorithm>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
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

  AnyTorchModule(torch::nn::Module& module) : module_(&module) { find_assigned_ties(); }
  template <std::derived_from<torch::nn::Module> T>
  AnyTorchModule(const std::shared_ptr<T>& module) : AnyTorchModule(checked(module.get())) {}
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
      for (const auto& item : module_->named_parameters()) add(item.key(), in_use_for(item.value()), true);
      for (const auto& item : module_->named_buffers()) add(item.key(), item.value(), false);
    }
    return all;
  }

  /// After `head->weight = embedding->weight` the head's first weight is still registered, and nothing uses it. This
  /// gives the embedding's for that, and any other tensor for itself.
  [[nodiscard]] torch::Tensor in_use_for(const torch::Tensor& registered) const {
    for (const auto& [unused, used] : assigned_ties_) {
      if (unused.is_same(registered)) return used;
    }
    return registered;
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
  static torch::nn::Module& checked(torch::nn::Module* module) {
    require(module != nullptr, "TorchParallel was given a null module.");
    return *module;
  }

  void find_assigned_ties() {
    const std::vector<torch::Tensor> all = module_->parameters();
    for (const auto& layer : module_->modules(false)) {
      const auto* const linear = layer->as<torch::nn::LinearImpl>();
      const auto* const embedding = layer->as<torch::nn::EmbeddingImpl>();
      if (linear == nullptr && embedding == nullptr) continue;
      const torch::Tensor& used = linear != nullptr ? linear->weight : embedding->weight;
      const torch::Tensor registered = layer->named_parameters(false)["weight"];
      const auto is_used = [&](const torch::Tensor& one) { return one.is_same(used); };
      if (!is_used(registered) && std::any_of(all.begin(), all.end(), is_used))
        assigned_ties_.emplace_back(registered, used);
    }
  }

  torch::nn::Module* module_ = nullptr;
  std::optional<torch::jit::Module> script_;
  std::vector<std::pair<torch::Tensor, torch::Tensor>> assigned_ties_;
};

}  // namespace accel::detail
