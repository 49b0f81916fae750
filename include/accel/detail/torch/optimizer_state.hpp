/// @file
/// The state of one of libtorch's optimizers, as a checkpoint needs it: by parameter, under Python's names, and at
/// fixed addresses. libtorch makes a parameter's state in its first update, so it is moved to those addresses then.
/// An optimizer of a type that accel does not know is saved as the bytes of `torch::save`.
#pragma once

#include <accel/detail/base/log.hpp>
#include <accel/detail/step/state.hpp>
#include <accel/detail/torch/module_tensors.hpp>

#include <torch/optim.h>
#include <torch/serialize.h>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

namespace accel::detail {

/// The members of one parameter's state.
struct StateMembers {
  std::int64_t* step = nullptr;
  std::vector<std::pair<const char*, torch::Tensor*>> arrays = {};  ///< Those that the options call for.

  StateMembers& with(const char* name, torch::Tensor& array, bool used = true) {
    if (used) arrays.emplace_back(name, &array);
    return *this;
  }
};

/// Makes a state if `state` is null. Returns nothing for an optimizer that is not exactly one of these.
inline std::optional<StateMembers> members_of(const torch::optim::Optimizer& optimizer,
                                              const torch::optim::OptimizerOptions& options,
                                              std::unique_ptr<torch::optim::OptimizerParamState>& state) {
  using namespace torch::optim;
  const auto as = [&]<class State, class Options>() {
    if (!state) state = std::make_unique<State>();
    return std::pair<State&, const Options&>(dynamic_cast<State&>(*state), dynamic_cast<const Options&>(options));
  };
  const auto adam = [](auto both) {
    auto& [s, o] = both;
    return StateMembers{&s.step()}
        .with("exp_avg", s.exp_avg())
        .with("exp_avg_sq", s.exp_avg_sq())
        .with("max_exp_avg_sq", s.max_exp_avg_sq(), o.amsgrad());
  };
  const std::type_info& type = typeid(optimizer);
  if (type == typeid(Adam)) return adam(as.template operator()<AdamParamState, AdamOptions>());
  if (type == typeid(torch::optim::AdamW))
    return adam(as.template operator()<AdamWParamState, torch::optim::AdamWOptions>());
  if (type == typeid(SGD)) {
    auto [s, o] = as.template operator()<SGDParamState, SGDOptions>();
    return StateMembers{}.with("momentum_buffer", s.momentum_buffer(), o.momentum() != 0);
  }
  if (type == typeid(RMSprop)) {
    auto [s, o] = as.template operator()<RMSpropParamState, RMSpropOptions>();
    return StateMembers{&s.step()}
        .with("square_avg", s.square_avg())
        .with("momentum_buffer", s.momentum_buffer(), o.momentum() > 0)
        .with("grad_avg", s.grad_avg(), o.centered());
  }
  if (type == typeid(Adagrad)) {
    auto [s, o] = as.template operator()<AdagradParamState, AdagradOptions>();
    return StateMembers{&s.step()}.with("sum", s.sum());
  }
  return std::nullopt;
}

class TorchOptimizerState {
 public:
  /// `owned` is by parameter, and empty unless the optimizer is sharded.
  TorchOptimizerState(torch::optim::Optimizer& optimizer, const ModuleTensors& tensors, const std::vector<bool>& owned)
      : optimizer_(optimizer), sharded_(!owned.empty()), groups_(optimizer.param_groups().size()) {
    for (std::size_t g = 0; g < groups_; ++g) {
      const torch::optim::OptimizerParamGroup& group = optimizer.param_groups()[g];
      const std::size_t before = slots_.size();
      std::unique_ptr<torch::optim::OptimizerParamState> sample;
      const auto members = members_of(optimizer, group.options(), sample);
      is_known_ = members.has_value();
      for (const torch::Tensor& tensor : group.params()) {
        const ModuleTensors::Entry* const entry = tensors.find(tensor);
        if (entry == nullptr || !entry->trained) continue;
        Slot& slot = slots_.emplace_back(Slot{entry, g, !sharded_ || owned[entry->parameter]});
        for (std::size_t a = 0; members && a < members->arrays.size(); ++a)
          slot.arrays.emplace_back(members->arrays[a].first,
                                   slot.owned ? torch::zeros_like(entry->stored()) : torch::Tensor());
      }
      if (slots_.size() > before && has_rate(group))
        rates_.push_back({g, slots_[before].entry->name, group.options().get_lr()});
    }
    require(
        is_known_ || !sharded_, "accel cannot tell which parameter the state of a ",
        c10::demangle(typeid(optimizer).name()),
        " belongs to, so it could not resume a sharded run. Turn `sharded` off, or use one of libtorch's optimizers.");
  }

  [[nodiscard]] const torch::optim::Optimizer& optimizer() const noexcept { return optimizer_; }

  /// Whether a scheduler, or the program, has changed a rate in this run.
  [[nodiscard]] bool has_new_rate() const {
    return std::any_of(rates_.begin(), rates_.end(), [this](const Rate& rate) {
      return options(rate.group).get_lr() != rate.resumed.value_or(rate.initial);
    });
  }

  /// Call it after an update, and before a save.
  void follow() {
    require(optimizer_.param_groups().size() == groups_, "a group of parameters was added to an optimizer that is in ",
            "Checkpoints. Add all groups first, and freeze those that must wait with set_requires_grad(false).");
    const torch::NoGradGuard no_grad;
    for (Slot& slot : slots_) {
      const auto found = optimizer_.state().find(slot.entry->tensor.unsafeGetTensorImpl());
      slot.step = no_state;
      if (is_known_ && slot.owned && found != optimizer_.state().end()) bind(slot, found->second, false);
    }
  }

  /// Its entries keep `self` alive.
  static State list(const std::shared_ptr<TorchOptimizerState>& self, const std::vector<Parameter>& parameters,
                    bool is_main) {
    State state;
    for (Slot& slot : self->slots_) {
      if (self->is_known_) self->list_slot(slot, parameters[slot.entry->parameter], state);
    }
    for (Rate& rate : self->rates_) state.push_back(rate_tensor(self, rate, is_main));
    if (!self->is_known_) state.push_back(bytes_tensor(self, is_main));
    return state;
  }

  /// Hands the optimizer what a checkpoint has loaded, if one has.
  void restored() {
    if (!std::exchange(loaded_, false) || !is_known_) return;
    for (Slot& slot : slots_) {
      void* const key = slot.entry->tensor.unsafeGetTensorImpl();
      if (slot.owned && slot.step != no_state) {
        bind(slot, optimizer_.state()[key], true);
      } else {
        optimizer_.state().erase(key);
      }
    }
  }

 private:
  static constexpr std::int64_t no_state = -1;

  struct Slot {
    const ModuleTensors::Entry* entry;
    std::size_t group;
    bool owned;
    std::int64_t step = no_state;
    std::vector<std::pair<const char*, torch::Tensor>> arrays = {};
  };

  struct Rate {
    std::size_t group;
    std::string name;  ///< Of the group's first parameter.
    double initial;
    std::optional<double> resumed = {};
  };

  /// Options of the program's own need not have one.
  static bool has_rate(const torch::optim::OptimizerParamGroup& group) {
    try {
      return (void)group.options().get_lr(), true;
    } catch (const c10::Error&) {
      return false;
    }
  }

  [[nodiscard]] torch::optim::OptimizerOptions& options(std::size_t group) const {
    return optimizer_.param_groups()[group].options();
  }

  /// Afterwards `state` and `slot` share their arrays, which have the values of the slot if it `was_loaded`.
  void bind(Slot& slot, std::unique_ptr<torch::optim::OptimizerParamState>& state, bool was_loaded) {
    const StateMembers members = members_of(optimizer_, options(slot.group), state).value();
    require(members.arrays.size() == slot.arrays.size(), "the optimizer's options now call for other state of ",
            quote(slot.entry->name), " than when it was added to Checkpoints. Set them first.");
    for (std::size_t a = 0; a < slot.arrays.size(); ++a) {
      torch::Tensor& theirs = *members.arrays[a].second;
      const torch::Tensor& ours = slot.arrays[a].second;
      if (!was_loaded && !theirs.is_same(ours)) ours.copy_(theirs);
      theirs = ours;
    }
    if (!was_loaded) slot.step = members.step != nullptr ? *members.step : 0;
    if (members.step != nullptr) *members.step = slot.step;
  }

  void list_slot(Slot& slot, const Parameter& parameter, State& state) const {
    const auto add = [&](const char* name, const std::vector<std::size_t>& shape, AnyPointer data) -> StateTensor& {
      StateTensor& tensor =
          state.emplace_back(StateTensor{{cat("optimizer/", name, '/', parameter.name), shape, data.type}});
      tensor.sharded = sharded_;
      if (slot.owned) tensor.pieces.push_back({0, tensor.header.bytes(), data.address});
      return tensor;
    };
    for (const auto& [name, array] : slot.arrays)
      add(name, parameter.shape, {slot.owned ? array.data_ptr() : nullptr, DataType::f32}).strides = parameter.strides;
    if (!slot.arrays.empty()) add("step", {}, &slot.step).on_host = true;
  }

  /// The rate that the program began with, and the present one.
  static StateTensor rate_tensor(const std::shared_ptr<TorchOptimizerState>& self, Rate& rate, bool is_main) {
    using Values = std::array<double, 2>;
    const auto save = [self, &rate] { return Values{rate.initial, self->options(rate.group).get_lr()}; };
    const auto load = [self, &rate, is_main](const Values& values) {
      if (is_main && values[0] != rate.initial) {
        warn("the run began with a learning rate of ", values[0], " for ", quote(rate.name), ", not ", rate.initial,
             ", and goes on with its ", values[1], ". To change that, call set_lr() after resume().");
      }
      rate.initial = values[0];
      rate.resumed = values[1];
      self->options(rate.group).set_lr(values[1]);
      self->loaded_ = true;
    };
    return replicated_doubles("optimizer/lr/" + rate.name, save, load);
  }

  /// libtorch's bytes differ by rank even where the state is equal, so only rank 0 has a say.
  static StateTensor bytes_tensor(const std::shared_ptr<TorchOptimizerState>& self, bool is_main) {
    const auto save = [self, is_main] {
      std::stringstream bytes;
      if (!is_main) return bytes.str();
      torch::save(self->optimizer_, bytes);
      if (!self->optimizer_.state().empty()) {
        torch::serialize::InputArchive written;
        written.load_from(bytes);
        require(!written.keys().empty(),
                "an optimizer has state, but its save() writes none. Override save() and load().");
      }
      return bytes.str();
    };
    const auto load = [self](const TensorHeader& /*saved*/, std::string_view bytes) {
      torch::load(self->optimizer_, bytes.data(), bytes.size(), self->slots_[0].entry->memory.device());
    };
    return {.header = {"optimizer/archive/" + self->slots_[0].entry->name, {}},
            .on_host = true,
            .save = save,
            .load = load,
            .role = StateTensor::Role::added,
            .is_programs = true};
  }

  torch::optim::Optimizer& optimizer_;
  bool sharded_;
  std::size_t groups_;
  bool is_known_ = false;
  bool loaded_ = false;
  std::vector<Slot> slots_;
  std::vector<Rate> rates_;
};

}  // namespace accel::detail
