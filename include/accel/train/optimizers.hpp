/// @file
/// AdamW and SGD, with PyTorch's arithmetic and defaults, each as one fused pass over its parameters.
#pragma once

#include <accel/detail/comm/stream_guard.hpp>
#include <accel/detail/kernels/optimizers.hpp>
#include <accel/train/data_parallel.hpp>
#include <accel/train/schedule.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace accel {

template <Backend B>
class Checkpoints;

namespace detail {
class OptimizerRoster;
}  // namespace detail

/// The options of AdamW. The defaults are PyTorch's.
struct AdamWOptions {
  Schedule lr = 1e-3;          ///< The learning rate: a number or a schedule.
  double beta1 = 0.9;          ///< The decay of the gradient's moving average.
  double beta2 = 0.999;        ///< The decay of the squared gradient's moving average.
  double epsilon = 1e-8;       ///< Is added to the denominator, to keep it from 0.
  double weight_decay = 0.01;  ///< The decoupled weight decay, for parameters that do not set their own.
  /// The positions of the parameters that it updates. By default, all of them.
  std::vector<std::size_t> parameters = {detail::every_parameter};
};

/// The options of Sgd. The defaults are PyTorch's.
struct SgdOptions {
  Schedule lr = 1e-3;       ///< The learning rate: a number or a schedule.
  double momentum = 0;      ///< The share of the last step's velocity that is kept, or 0 for plain SGD.
  double weight_decay = 0;  ///< The L2 penalty, for parameters that do not set their own.
  /// The positions of the parameters that it updates. By default, all of them.
  std::vector<std::size_t> parameters = {detail::every_parameter};
};

/// The base of AdamW and Sgd, for a program that chooses between them. Do not derive from it: give your own optimizer
/// to DataParallel::apply as a function.
template <Backend B>
class Optimizer {
  using Device = typename B::Device;

 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer();

  /// The learning rate of the update that follows `updates` earlier ones: the schedule's rate, times `lr_scale()` as it
  /// was then. To log a step's rate, pass StepStatus::updates.
  [[nodiscard]] double learning_rate(std::uint64_t updates) const;

  /// Sets a factor on the schedule's rate, from the next update on. This is a collective call, which waits for the
  /// device.
  void set_lr_scale(double scale, detail::Where where = detail::Where::current());

  /// The present factor on the schedule's rate. It is 1 at first.
  [[nodiscard]] double lr_scale() const noexcept { return scales_.back().scale; }

  /// @private
  /// Its arrays, as one tensor for each array and parameter, and its `lr_scale`.
  [[nodiscard]] detail::State state();

 protected:
  Optimizer(DataParallel<B>& ddp, const Schedule& schedule, double weight_decay,
            const std::vector<std::size_t>& parameters, std::vector<const char*> arrays, const std::string& settings,
            detail::Where where);

  [[nodiscard]] float* array(std::size_t index) noexcept {
    return state_.size() == 0 ? nullptr : state_.data() + index * stride_;
  }

  template <class Kind>
  void launch(const detail::UpdateContext& context, const Kind& kind) {
    ddp_.group().stream().for_each_tile(
        context.count, detail::Update<Kind>{context, rates_.data(), shifts_.data(), weight_decay_, kind});
  }

 private:
  friend DataParallel<B>;
  friend Checkpoints<B>;
  friend detail::Models<B>;
  friend detail::OptimizerRoster;

  struct ScaleChange {
    std::uint64_t from;  ///< Updates.
    double scale;
  };

  void require_for(const DataParallel<B>& ddp) const;

  /// The name of its first parameter, which tells it from the model's other optimizers. Empty if it has all.
  [[nodiscard]] std::string label() const;
  [[nodiscard]] bool has_state() const noexcept { return !arrays_.empty() || lr_scale() != 1; }

  /// Computes this step's rates. `update` follows, for one or more runs of segments.
  void prepare(const detail::StepState* step, const detail::WeightInfo* targets, const std::uint64_t* missed);
  virtual void update(const detail::UpdateContext& context) = 0;

  /// For the bias corrections.
  [[nodiscard]] virtual std::pair<double, double> betas() const { return {0, 0}; }

  DataParallel<B>& ddp_;
  Schedule schedule_;
  std::vector<const char*> arrays_;  // Their names in a checkpoint.
  std::string settings_;
  float weight_decay_;
  std::vector<ScaleChange> scales_{{0, 1}};  // Oldest first.
  std::vector<bool> tensors_;                // Its own, by gradient.
  std::size_t stride_ = 0;
  Buffer<std::size_t, Device> shifts_;
  Buffer<double, Device> table_;
  Buffer<detail::Rates, Device> rates_;
  Buffer<float, Device> state_;
  std::shared_ptr<const void> lifetime_ = std::make_shared<char>();
  detail::StreamGuard<B> guard_;
};

/// Adam with decoupled weight decay, which computes what PyTorch's does. Pass it to DataParallel::step.
template <Backend B>
class AdamW : public Optimizer<B> {
 public:
  /// Makes an optimizer for the parameters of `ddp`. This is a collective call, which checks that all ranks have the
  /// same options.
  explicit AdamW(DataParallel<B>& ddp, const AdamWOptions& options = {},
                 detail::Where where = detail::Where::current());

 private:
  void update(const detail::UpdateContext& context) override;
  [[nodiscard]] std::pair<double, double> betas() const override { return {beta1_, beta2_}; }

  double beta1_;
  double beta2_;
  float epsilon_;
};

/// Stochastic gradient descent with momentum, which computes what PyTorch's does. Pass it to DataParallel::step.
template <Backend B>
class Sgd : public Optimizer<B> {
 public:
  /// Makes an optimizer for the parameters of `ddp`. This is a collective call, which checks that all ranks have the
  /// same options.
  explicit Sgd(DataParallel<B>& ddp, const SgdOptions& options = {}, detail::Where where = detail::Where::current());

 private:
  void update(const detail::UpdateContext& context) override;

  float momentum_;
};

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/step/optimizers-inl.hpp>
#endif
