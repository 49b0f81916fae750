/// @file
/// The models of a checkpoint, each with its optimizers and its own count of steps. The main model is the one that the
/// Checkpoints was made from, if any. It has no name, and its steps are the run's.
#pragma once

#include <accel/detail/base/lines.hpp>
#include <accel/detail/base/sort.hpp>
#include <accel/detail/step/engine.hpp>
#include <accel/detail/step/weight_sync.hpp>
#include <accel/train/optimizers.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class Models {
 public:
  struct Model {
    std::string name;
    DataParallel<B>* ddp;
    std::vector<const Optimizer<B>*> optimizers = {};  ///< By label.
    std::uint64_t steps = 0;                           ///< Its own, when the run's last step was over.
    bool accumulating = false;                         ///< On this rank it then had passes that no step had applied.

    [[nodiscard]] bool is_main() const noexcept { return name.empty(); }
    [[nodiscard]] std::string prefix() const { return is_main() ? "" : cat("models/", name, '/'); }
    [[nodiscard]] std::string suffix() const { return is_main() ? "" : " for " + quote(name); }
    [[nodiscard]] std::uint64_t steps_since() const noexcept { return ddp->engine().steps() - steps; }

    [[nodiscard]] State with_prefix(State state) const {
      for (StateTensor& tensor : state) tensor.header.name.insert(0, prefix());
      return state;
    }
  };

  [[nodiscard]] const std::vector<Model>& all() const noexcept { return models_; }

  [[nodiscard]] DataParallel<B>* main() const noexcept {
    return !models_.empty() && models_[0].is_main() ? models_[0].ddp : nullptr;
  }

  [[nodiscard]] const Model* find(const DataParallel<B>* ddp) const noexcept {
    for (const Model& model : models_) {
      if (model.ddp == ddp) return &model;
    }
    return nullptr;
  }

  /// These return what a checkpoint must hold of it.
  [[nodiscard]] State add(const std::string& name, DataParallel<B>& ddp) {
    require(find(&ddp) == nullptr, "the model ", quote(name), " is in these Checkpoints already. Add it once.");
    State state = ddp.state();
    for (StateTensor& tensor : state) {
      if (tensor.header.name.starts_with("buffer/")) tensor.role = StateTensor::Role::buffer;
    }
    const Model& model = models_.emplace_back(Model{name, &ddp});
    lifetimes_.push_back(ddp.lifetime_);
    if (!model.is_main()) state.push_back(steps_tensor(models_.size() - 1));
    return model.with_prefix(std::move(state));
  }

  [[nodiscard]] State add(Optimizer<B>& optimizer) {
    const Model* const found = find(&optimizer.ddp_);
    require(found != nullptr, "an optimizer was added to Checkpoints that do not hold its model. ",
            "Make them from the model, or add it first with add(name, ddp).");
    Model& model = models_[static_cast<std::size_t>(found - models_.data())];
    for (const Optimizer<B>* other : model.optimizers) {
      require(other != &optimizer, "an optimizer is in these Checkpoints already. Add it once.");
      for (std::size_t t = 0; t < other->tensors_.size(); ++t) {
        if (other->tensors_[t] && optimizer.tensors_[t]) model.ddp->engine().roster().refuse_shared(t);
      }
    }
    model.optimizers.push_back(&optimizer);
    lifetimes_.push_back(optimizer.lifetime_);
    sort_by(model.optimizers, [](const Optimizer<B>* one) { return one->label(); });
    return model.with_prefix(optimizer.state());
  }

  /// For a framework's optimizer or scheduler. It goes with the first model for whose adapter `list` returns any.
  template <class List>
  [[nodiscard]] State add_foreign(const List& list) {
    State found;
    for (const Model& model : models_) {
      State state = model.ddp->adapter() != nullptr ? list(*model.ddp->adapter()) : State();
      if (found.empty()) found = model.with_prefix(std::move(state));
    }
    require(!found.empty(), "an optimizer or a scheduler of libtorch was added to Checkpoints that do not hold its ",
            "module. Make them from the TorchParallel, or add that first with add(name, ddp).");
    return found;
  }

  void follow_modules() const {
    for (const Model& model : models_) follow_module(model.ddp->adapter());
  }

  /// The optimizers' settings, a line each, whatever the order of adding.
  [[nodiscard]] std::string settings() const {
    std::string text;
    for (const std::size_t m : by_name()) {
      for (const Optimizer<B>* optimizer : models_[m].optimizers) {
        const std::string label = optimizer->label();
        for (const std::string_view line : split_lines(optimizer->settings_)) {
          text += cat(text.empty() ? "" : "\n", line, label.empty() ? "" : " in the optimizer of " + quote(label),
                      models_[m].suffix());
        }
      }
    }
    return text;
  }

  /// The same for the models' own settings. Each line follows a line break, and the first starts with `first_setting`.
  static constexpr std::string_view first_setting = "\nclip_norm";
  [[nodiscard]] std::string own_settings() const {
    std::string text;
    for (const std::size_t m : by_name()) {
      const Model& model = models_[m];
      std::vector<float> decays;
      std::vector<float> scales;
      std::uint64_t scaled = 0;  // A hash of which has which, in any order.
      for (const Parameter& parameter : model.ddp->parameters()) {
        if (parameter.weight_decay) decays.push_back(*parameter.weight_decay);
        if (parameter.lr_scale == 1) continue;
        scales.push_back(parameter.lr_scale);
        scaled += hash(cat(parameter.name, ' ', parameter.lr_scale));
      }
      const double limit = model.ddp->clip_norm_;
      text += cat(first_setting, ' ', limit > 0 ? cat(limit) : "none", model.suffix(),
                  "\nweight_decay of single parameters ", tally(decays), model.suffix());
      if (!scales.empty())
        text += cat("\nlr_scale of single parameters ", tally(scales), " with hash ", scaled % 10000, model.suffix());
      if (model.ddp->skip_unused_) text += cat("\nskip_unused", model.suffix());
    }
    return text;
  }

  /// A destructor may find them gone, if the program made them after the Checkpoints.
  [[nodiscard]] bool are_alive() const noexcept {
    return std::none_of(lifetimes_.begin(), lifetimes_.end(), [](const auto& one) { return one.expired(); });
  }

  [[nodiscard]] bool have_buffers() const {
    return any([](const Model& model) { return !model.ddp->weight_sync().buffers().empty(); });
  }

  [[nodiscard]] bool is_reproducible() const {
    return any([](const Model& model) { return model.ddp->engine().plan().fixed_point(); });
  }

  /// Checked in the first run too, where the mistake costs no work yet.
  void require_added_are_fresh() const {
    for (const Model& model : models_) {
      require(model.is_main() || model.ddp->engine().is_fresh(), "the model ", quote(model.name),
              " was trained or resumed before resume(), so a later run could not restore it. ",
              "Resume first, and make all of its steps within the run's.");
    }
  }

  /// Likewise, for an optimizer that may first step much later, when its parameters are unfrozen.
  void require_claims_added() const {
    for (const Model& model : models_) {
      if (const std::string* tensor = model.ddp->engine().roster().claimed_outside(model.optimizers)) {
        refuse_without_state(model, *tensor);
      }
    }
  }

  /// It grows whenever a rate or what is frozen changes.
  [[nodiscard]] std::uint64_t changes() const noexcept {
    std::uint64_t sum = 0;
    for (const Model& model : models_) sum += model.ddp->engine().changes();
    return sum;
  }

  /// Call it when their tensors have been loaded, from a checkpoint after this many of the run's steps.
  void restored(std::uint64_t run_steps) {
    for (const Model& model : models_) model.ddp->restored(model.is_main() ? run_steps : model.steps);
  }

  void require_can_save(const char* call) const {
    for (const Model& model : models_) {
      StepEngine<B>& engine = model.ddp->engine();
      engine.require_turn(!engine.is_reduced(), call);
      if (const std::string* tensor = engine.roster().left_out_of(model.optimizers))
        refuse_without_state(model, *tensor);
      if (model.ddp->adapter() != nullptr) model.ddp->adapter()->require_can_save();
    }
  }

  /// Call it when a step of the run is over.
  void end_step() {
    note_accumulation();
    for (Model& model : models_) model.steps = model.ddp->engine().steps();
  }

  /// Autograd also fills a model that another's loss merely passes through, as a GAN's critic after its own step.
  /// The program drops such gradients when it next trains that model.
  void note_accumulation() {
    for (Model& model : models_) {
      const ModuleAdapter* const adapter = model.ddp->adapter();
      model.accumulating = !model.is_main() && model.ddp->engine().in_pass() &&
                           (adapter == nullptr || (model.steps_since() == 0 && adapter->has_gradients()));
    }
  }

  /// Whether a checkpoint would lack gradients of this rank that a resumed run does not compute again.
  [[nodiscard]] bool are_accumulating() const {
    return any([](const Model& model) { return model.accumulating; });
  }

  [[nodiscard]] bool has_added() const noexcept { return models_.size() > (main() != nullptr ? 1U : 0U); }

  /// For a call that takes the run's step to be over. A main model's step shows that only if there is no other model.
  void require_between_steps(const char* call) const {
    if (!has_added()) return;
    for (const Model& model : models_) {
      require(model.steps_since() == 0, "a step of the model", model.is_main() ? "" : ' ' + quote(model.name),
              " came before ", call,
              "() but belongs to no finished step of the run, so a resume would repeat or lose it. ",
              "Call after() when all models have stepped, and save() and interrupted() only then.");
    }
  }

  void request_stop() const noexcept {
    for (const Model& model : models_) model.ddp->pass_on_stop();
  }

  /// On this rank. A model whose phase ends would not carry its request to the other ranks in time.
  [[nodiscard]] bool were_asked_to_stop() const {
    return has_added() && any([](const Model& model) { return model.ddp->asked_to_stop_.load(); });
  }

  [[nodiscard]] bool stopping() const {
    return any([](const Model& model) { return model.ddp->stopping(); });
  }

  /// Whether any has stepped in this step of the run, and so can carry a request to stop.
  [[nodiscard]] bool have_stepped() const {
    return any([](const Model& model) { return model.steps_since() > 0; });
  }

  /// Whether one of those steps carried such a request, too lately for `stopping`. It waits for the newest.
  [[nodiscard]] bool carried_stop() const {
    return any([](const Model& model) {
      for (std::size_t age = 0; age < std::min<std::uint64_t>(model.steps_since(), StepStatsReducer<B>::lag); ++age) {
        if (!model.ddp->status(age).stop_requested_by.empty()) return true;
      }
      return false;
    });
  }

 private:
  [[noreturn]] static void refuse_without_state(const Model& model, const std::string& tensor) {
    throw UsageError(cat("these checkpoints would lack the optimizer's state of ", quote(tensor), ". ",
                         !model.optimizers.empty() ? "Give them each further optimizer with add(optimizer)."
                         : model.is_main()         ? "Make them with Checkpoints(ddp, optimizer, ...)."
                                                   : cat("Use add(\"", model.name, "\", ddp, optimizer).")));
  }

  [[nodiscard]] auto by_name() const {
    return order_by(models_.size(), [this](std::size_t i) { return models_[i].name; });
  }

  /// Such as "0 (37 tensors), 0.5 (1 tensor)".
  static std::string tally(std::vector<float> values) {
    sort(values);
    std::string text;
    for (auto from = values.begin(); from != values.end();) {
      const auto to = std::upper_bound(from, values.end(), *from);
      text += cat(text.empty() ? "" : ", ", *from, " (", counted(static_cast<std::size_t>(to - from), "tensor"), ')');
      from = to;
    }
    return text.empty() ? "none" : text;
  }

  template <class Holds>
  [[nodiscard]] bool any(const Holds& holds) const {
    return std::any_of(models_.begin(), models_.end(), holds);
  }

  StateTensor steps_tensor(std::size_t m) {
    const auto save = [this, m] {
      const std::uint64_t steps = models_[m].ddp->engine().steps();
      return std::string(reinterpret_cast<const char*>(&steps), sizeof steps);
    };
    const auto load = [this, m](const TensorHeader& /*saved*/, std::string_view bytes) {
      std::memcpy(&models_[m].steps, bytes.data(), bytes.size());
    };
    return {.header = {"accel/steps", {}, DataType::i64}, .on_host = true, .save = save, .load = load};
  }

  std::vector<Model> models_;
  std::vector<std::weak_ptr<const void>> lifetimes_;
};

}  // namespace accel::detail
