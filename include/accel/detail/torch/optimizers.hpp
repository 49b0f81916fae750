/// @file
/// The libtorch optimizers that step a module, and whether its checkpoints hold them and their schedulers.
#pragma once

#include <accel/detail/step/module_adapter.hpp>
#include <accel/detail/torch/optimizer_state.hpp>
#include <accel/detail/torch/schedulers.hpp>
#include <accel/train/shard.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

class TorchOptimizers : public ModuleAdapter {
 public:
  /// Throws unless all that the optimizer trains is the module's. Call it before the step is finished. Returns whether
  /// it is new.
  bool enrol(torch::optim::Optimizer& optimizer) {
    drop_repeats(optimizer);
    for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
      for (const torch::Tensor& tensor : group.params()) {
        const ModuleTensors::Entry* const entry = tensors_.find(tensor);
        if (entry != nullptr && entry->trained) {
          fit_state(optimizer, group, *entry);
        } else if (tensor.requires_grad() && tensors_.find(tensors_.module().in_use_for(tensor)) == nullptr) {
          throw UsageError(cat("the optimizer has a tensor of ", describe_torch(tensor),
                               " that is no parameter of the ",
                               "module, so each rank would train its own. Register it first."));
        }
      }
    }
    return stepped_.insert_or_assign(&optimizer, true).second;
  }

  /// Nothing if it trains none of the module's parameters.
  [[nodiscard]] State list_optimizer(torch::optim::Optimizer& optimizer) {
    const auto is_ours = [this](const torch::Tensor& tensor) {
      return tensors_.find(tensor) != nullptr && tensors_.find(tensor)->trained;
    };
    const auto has_ours = [&](const auto& group) {
      return std::any_of(group.params().begin(), group.params().end(), is_ours);
    };
    if (std::none_of(optimizer.param_groups().begin(), optimizer.param_groups().end(), has_ours)) return {};
    drop_repeats(optimizer);
    std::shared_ptr<TorchOptimizerState> state = state_of(&optimizer);
    if (!state) states_.push_back(state = std::make_shared<TorchOptimizerState>(optimizer, tensors_, owned_));
    return TorchOptimizerState::list(state, tensors_.parameters(), is_main_);
  }

  [[nodiscard]] bool is_sharded() const noexcept { return !owned_.empty(); }
  void note_scheduler() noexcept { warns_of_scheduler_ = false; }

  void require_can_save() override {
    for (const auto& [optimizer, is_recent] : stepped_) {
      if (!is_recent) continue;
      const auto state = state_of(optimizer);
      require(state != nullptr, "these checkpoints would lack the state of an optimizer of libtorch. ",
              "Make them with Checkpoints(ddp, optimizer, ...), and give them any further one with add(optimizer).");
      if (!warns_of_scheduler_ || !state->has_new_rate()) continue;
      warns_of_scheduler_ = false;
      warn("the learning rate has changed, and the checkpoints hold no scheduler. If one changes it, give it to them ",
           "with add(name, scheduler), or a resumed run would begin its schedule again.");
    }
  }

 protected:
  /// `shard` is null unless the optimizers are sharded.
  TorchOptimizers(const ModuleTensors& tensors, const Shard* shard, bool is_main)
      : tensors_(tensors),
        owned_(shard != nullptr ? tensors.parameters().size() : 0),
        is_main_(is_main),
        warns_of_scheduler_(is_main) {
    if (shard == nullptr) return;
    for (const Slice& slice : shard->slices) owned_[slice.parameter] = true;
  }
  ~TorchOptimizers() = default;

  [[nodiscard]] bool owns(std::size_t parameter) const { return owned_.empty() || owned_[parameter]; }

  /// An optimizer from before the checkpoints were made, as of a warm-up, need not be in them.
  void forget_earlier_optimizers() {
    for (auto& [optimizer, is_recent] : stepped_) is_recent = false;
  }

  void follow_optimizers() const {
    for (const auto& weak : states_) {
      if (const auto state = weak.lock()) state->follow();
    }
  }

  void restore_optimizers() const {
    for (const auto& weak : states_) {
      if (const auto state = weak.lock()) state->restored();
    }
  }

 private:
  [[nodiscard]] std::shared_ptr<TorchOptimizerState> state_of(const torch::optim::Optimizer* optimizer) const {
    for (const auto& weak : states_) {
      if (auto state = weak.lock(); state && &state->optimizer() == optimizer) return state;
    }
    return nullptr;
  }

  /// libtorch's `parameters()` lists a tied tensor under each name, so it would be updated twice. Python's lists it
  /// once.
  void drop_repeats(torch::optim::Optimizer& optimizer) const {
    std::vector<bool> seen(tensors_.parameters().size());
    for (torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
      std::erase_if(group.params(), [&](const torch::Tensor& tensor) {
        const ModuleTensors::Entry* const entry = tensors_.find(tensor);
        if (entry == nullptr || !entry->trained) return false;
        const bool repeats = seen[entry->parameter];
        seen[entry->parameter] = true;
        if (repeats && is_main_)
          notice("the optimizer listed ", quote(entry->name), " twice. It now updates it once, as in Python.");
        return repeats;
      });
    }
  }

  /// State from before the first update, such as Adagrad makes, is for all parameters and in their own type.
  void fit_state(torch::optim::Optimizer& optimizer, const torch::optim::OptimizerParamGroup& group,
                 const ModuleTensors::Entry& entry) const {
    if (owns(entry.parameter) && !entry.master.defined()) return;
    const auto found = optimizer.state().find(entry.tensor.unsafeGetTensorImpl());
    if (found == optimizer.state().end()) return;
    const auto members = members_of(optimizer, group.options(), found->second);
    if (!members) return;
    if (!owns(entry.parameter)) return (void)optimizer.state().erase(found);
    for (const auto& [name, array] : members->arrays) {
      if (array->defined()) *array = array->to(torch::kFloat);
    }
  }

  const ModuleTensors& tensors_;
  std::vector<bool> owned_;  // By parameter, or empty for all.
  bool is_main_;
  bool warns_of_scheduler_;
  std::map<const torch::optim::Optimizer*, bool> stepped_;  // They are only compared, as they may be gone.
  std::vector<std::weak_ptr<TorchOptimizerState>> states_;  // Checkpoints own them.
};

template <std::derived_from<torch::optim::Optimizer> T>
struct ForeignOptimizerState<T> {
  static State list(T& optimizer, ModuleAdapter& module) {
    return dynamic_cast<TorchOptimizers&>(module).list_optimizer(optimizer);
  }
};

template <class T>
  requires std::derived_from<T, torch::optim::LRScheduler> || std::derived_from<T, Plateau>
struct ForeignSchedulerState<T> {
  static State list(std::string name, T& scheduler, ModuleAdapter& module) {
    dynamic_cast<TorchOptimizers&>(module).note_scheduler();
    return {scheduler_tensor(std::move(name), scheduler)};
  }
};

}  // namespace accel::detail
