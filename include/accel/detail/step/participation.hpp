/// @file
/// Which of a model's tensors are frozen for now, and how many updates each has sat out, frozen or unused. The counts
/// are on the device, where a step's marks decide them.
#pragma once

#include <accel/detail/base/log.hpp>
#include <accel/detail/step/engine.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace accel::detail {

template <Backend B>
class Participation {
 public:
  explicit Participation(StepEngine<B>& engine)
      : group_(engine.group()),
        engine_(engine),
        plan_(engine.plan()),
        missed_(group_.device(), plan_.gradients.size()),
        loaded_missed_(plan_.gradients.size()),
        loaded_frozen_(plan_.gradients.size()),
        guard_(group_) {}

  /// By gradient, in device memory.
  [[nodiscard]] std::uint64_t* missed() noexcept { return missed_.data(); }

  [[nodiscard]] bool is_frozen(std::size_t p) const {
    return engine_.parameter(p).frozen || plan_.gradients[plan_.gradient_of[p]].frozen;
  }

  /// A collective call.
  void set_frozen(const std::vector<std::size_t>& parameters, bool frozen, const Caller& caller) {
    const char* const call = frozen ? "freeze" : "unfreeze";
    require(engine_.phase() == StepPhase::idle, group_.who(), ": ", call, "() came in the middle of a step. ",
            "Call it before the step's first pass.");
    std::vector<bool> flags = frozen_flags();
    for (const std::size_t p : parameters) {
      const Parameter& parameter = engine_.parameter(p);
      require(frozen || !parameter.frozen, group_.who(), ": '", parameter.name,
              "' was declared `frozen`, so it has no gradient or optimizer state to go on with. ",
              "Declare it trainable, and freeze() it before the first step.");
      if (!parameter.frozen) flags[plan_.gradient_of[p]] = frozen;
    }
    std::string text;
    for (std::size_t t = 0; t < flags.size(); ++t) {
      text += cat(quote(plan_.name_of(t)), flags[t] ? " is frozen\n" : " is trained\n");
    }
    require_same(group_, "what is frozen", text, caller);
    apply(flags, caller);
  }

  void list(State& state) {
    for (std::size_t t = 0; t < plan_.gradients.size(); ++t) {
      const auto missed = [this, t] { return group_.to_host(DeviceSpan(missed_.data() + t, 1))[0]; };
      state.push_back(optional_number<std::uint64_t>("accel/missed_updates/" + plan_.name_of(t), 0, missed,
                                                     [this, t](std::uint64_t count) { loaded_missed_[t] = count; }));
      state.push_back(optional_number<std::uint64_t>(
          "accel/frozen/" + plan_.name_of(t), 0, [this, t] { return plan_.gradients[t].frozen ? 1U : 0U; },
          [this, t](std::uint64_t frozen) { loaded_frozen_[t] = frozen != 0; }, true));
    }
  }

  /// A collective call, when the tensors of `list` have been loaded.
  void restored() {
    group_.copy(loaded_missed_, missed_);
    for (const bool frozen : {true, false}) {
      std::vector<std::size_t> changed;
      for (std::size_t t = 0; t < plan_.gradients.size(); ++t) {
        if (loaded_frozen_[t] == frozen && plan_.gradients[t].frozen != frozen) changed.push_back(t);
      }
      if (changed.empty() || !group_.is_main()) continue;
      notice("resume() ", frozen ? "froze " : "unfroze ", counted(changed.size(), "tensor"), ", such as ",
             quote(plan_.name_of(changed[0])), ", as in the checkpoint. To change that, call ",
             frozen ? "unfreeze" : "freeze", "() after resume().");
    }
    apply(loaded_frozen_, engine_.caller(engine_.caller().where));
  }

 private:
  [[nodiscard]] std::vector<bool> frozen_flags() const {
    std::vector<bool> flags(plan_.gradients.size());
    for (std::size_t t = 0; t < flags.size(); ++t) flags[t] = plan_.gradients[t].frozen;
    return flags;
  }

  void apply(const std::vector<bool>& flags, const Caller& caller) {
    if (flags != frozen_flags()) engine_.set_frozen(flags, caller);
  }

  ProcessGroup<B>& group_;
  StepEngine<B>& engine_;
  const BucketPlan& plan_;
  Buffer<std::uint64_t, typename B::Device> missed_;
  std::vector<std::uint64_t> loaded_missed_;
  std::vector<bool> loaded_frozen_;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
