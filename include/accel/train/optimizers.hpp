/// @file
/// AdamW and SGD, with PyTorch's arithmetic and defaults, each as one fused pass over all parameters.
#pragma once

#include <accel/detail/kernels/optimizers.hpp>
#include <accel/train/data_parallel.hpp>
#include <accel/train/schedule.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace accel {

struct AdamWOptions {
  Schedule lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;  ///< For parameters that do not have their own.
};

struct SgdOptions {
  Schedule lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;  ///< For parameters that do not have their own.
};

/// The base of AdamW and Sgd, for a program that chooses between them. Do not derive from it: give your own optimizer
/// to DataParallel::apply as a function.
template <Backend B>
class Optimizer {
  using Device = typename B::Device;

 public:
  virtual ~Optimizer() = default;

  /// The rate of the step whose status has these `updates`.
  [[nodiscard]] double learning_rate(std::uint64_t updates) const { return schedule_(updates); }

 protected:
  Optimizer(DataParallel<B>& ddp, const Schedule& schedule, double weight_decay, std::vector<const char*> arrays,
            const std::string& settings, detail::Where where)
      : ddp_(ddp),
        schedule_(schedule),
        arrays_(std::move(arrays)),
        settings_(
            detail::cat(settings, '\n', detail::ScheduleAccess::describe(schedule), "\nweight_decay ", weight_decay)),
        weight_decay_(static_cast<float>(weight_decay)),
        // A few cache lines apart, so that the arrays do not compete for the same cache sets.
        stride_(detail::round_up(ddp.shard().state_size, 1024) + 256),
        table_(detail::upload(ddp.group(), detail::ScheduleAccess::table(schedule))),
        rates_(ddp.group().device(), 1),
        state_(ddp.group().device(), arrays_.size() * stride_),
        guard_(ddp.group().executor()) {
    detail::require(ddp.log_.steps() == 0, "an optimizer was made after ", detail::counted(ddp.log_.steps(), "step"),
                    ", but its schedule and state count from the first. Make it before training and before resume(), ",
                    "and for a new phase make a new DataParallel.");
    detail::require(detail::is_finite(weight_decay) && weight_decay >= 0, "weight_decay is ", weight_decay,
                    ". It must be 0 or more.");
    for (const Parameter& p : ddp.parameters()) {
      detail::require(
          p.frozen || p.data.type == DataType::f32, detail::quote(p.name), " has ", accel::name_of(p.data.type),
          " weights, which small updates would not move. Give f32 weights as `data`, and these as `working_copy`.");
    }
    detail::require_same(ddp.group(), "the optimizer", settings_, where);
  }

  static void require_fraction(double value, const char* name) {
    detail::require(detail::is_finite(value) && value >= 0 && value < 1, name, " is ", value,
                    ". It must be from 0 to just below 1.");
  }

  [[nodiscard]] float* array(std::size_t index) noexcept {
    return state_.size() == 0 ? nullptr : state_.data() + index * stride_;
  }

  template <class Kind>
  void launch(const detail::UpdateInput& input, const Kind& kind) {
    ddp_.group().stream().for_each_tile(input.count, detail::Update<Kind>{input, rates_.data(), weight_decay_, kind});
  }

 private:
  friend DataParallel<B>;
  friend Checkpoints<B>;

  /// Called for one or more runs of segments, after `begin`.
  virtual void update(const detail::UpdateInput& input) = 0;

  /// For the bias corrections.
  [[nodiscard]] virtual std::pair<double, double> betas() const { return {0, 0}; }

  void require_for(const DataParallel<B>& caller) const {
    detail::require(&caller == &ddp_, "this optimizer was made for another DataParallel. Give each its own.");
  }

  void begin(DataParallel<B>& caller) {
    require_for(caller);
    detail::require(caller.optimizer_ == nullptr || caller.optimizer_ == this,
                    "a DataParallel was given a second optimizer, whose schedule and state would not start afresh. ",
                    "For a new phase make a new DataParallel.");
    caller.optimizer_ = this;
    caller.optimizer_has_state_ = !arrays_.empty();
    const auto [beta1, beta2] = betas();
    ddp_.group().stream().for_each(
        1, detail::PrepareRates{rates_.data(), ddp_.state_.data(),
                                detail::ScheduleAccess::curve(schedule_, table_.data()), beta1, beta2});
  }

  DataParallel<B>& ddp_;
  Schedule schedule_;
  std::vector<const char*> arrays_;  // Their names in a checkpoint.
  std::string settings_;
  float weight_decay_;
  std::size_t stride_;
  Buffer<double, Device> table_;
  Buffer<detail::Rates, Device> rates_;
  Buffer<float, Device> state_;
  detail::StreamGuard<B> guard_;
};

template <Backend B>
class AdamW : public Optimizer<B> {
 public:
  /// A collective call, which checks that all ranks have the same options.
  explicit AdamW(DataParallel<B>& ddp, const AdamWOptions& options = {}, detail::Where where = detail::Where::current())
      : Optimizer<B>(
            ddp, options.lr, options.weight_decay, {"first_moment", "second_moment"},
            detail::cat("AdamW with betas ", options.beta1, " and ", options.beta2, ", epsilon ", options.epsilon),
            where),
        beta1_(options.beta1),
        beta2_(options.beta2),
        epsilon_(static_cast<float>(options.epsilon)) {
    this->require_fraction(beta1_, "beta1");
    this->require_fraction(beta2_, "beta2");
    detail::require(detail::is_finite(epsilon_) && epsilon_ > 0, "epsilon is ", options.epsilon,
                    ". It must be above 0.");
  }

 private:
  void update(const detail::UpdateInput& input) override {
    const detail::AdamWKind kind{this->array(0), this->array(1), static_cast<float>(1 - beta1_),
                                 static_cast<float>(1 - beta2_), epsilon_};
    this->launch(input, kind);
  }

  [[nodiscard]] std::pair<double, double> betas() const override { return {beta1_, beta2_}; }

  double beta1_;
  double beta2_;
  float epsilon_;
};

template <Backend B>
class Sgd : public Optimizer<B> {
 public:
  /// A collective call, which checks that all ranks have the same options.
  explicit Sgd(DataParallel<B>& ddp, const SgdOptions& options = {}, detail::Where where = detail::Where::current())
      : Optimizer<B>(ddp, options.lr, options.weight_decay,
                     std::vector<const char*>(options.momentum > 0 ? 1 : 0, "velocity"),
                     detail::cat("SGD with momentum ", options.momentum), where),
        momentum_(static_cast<float>(options.momentum)) {
    this->require_fraction(options.momentum, "momentum");
  }

 private:
  void update(const detail::UpdateInput& input) override {
    this->launch(input, detail::SgdKind{this->array(0), momentum_});
  }

  float momentum_;
};

}  // namespace accel
