/// @file
/// AdamW and SGD, with PyTorch's arithmetic and defaults, each as one fused pass over all parameters.
#pragma once

#include <accel/detail/comm/stream_guard.hpp>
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
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer();

  /// The rate of the step whose status has these `updates`.
  [[nodiscard]] double learning_rate(std::uint64_t updates) const { return schedule_(updates); }

  // The rest is for accel itself.

  void require_for(const DataParallel<B>& ddp) const;

  /// Its arrays, as one tensor for each array and parameter.
  [[nodiscard]] detail::State state();
  [[nodiscard]] bool has_state() const noexcept { return !arrays_.empty(); }
  [[nodiscard]] const std::string& settings() const noexcept { return settings_; }

  /// Computes this step's rates. `update` follows, for one or more runs of segments.
  void prepare(const detail::StepState* step);
  virtual void update(const detail::UpdateContext& context) = 0;

 protected:
  Optimizer(DataParallel<B>& ddp, const Schedule& schedule, double weight_decay, std::vector<const char*> arrays,
            const std::string& settings, detail::Where where);

  [[nodiscard]] float* array(std::size_t index) noexcept {
    return state_.size() == 0 ? nullptr : state_.data() + index * stride_;
  }

  template <class Kind>
  void launch(const detail::UpdateContext& context, const Kind& kind) {
    ddp_.group().stream().for_each_tile(context.count,
                                        detail::Update<Kind>{context, rates_.data(), weight_decay_, kind});
  }

 private:
  /// For the bias corrections.
  [[nodiscard]] virtual std::pair<double, double> betas() const { return {0, 0}; }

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
  explicit AdamW(DataParallel<B>& ddp, const AdamWOptions& options = {},
                 detail::Where where = detail::Where::current());

 private:
  void update(const detail::UpdateContext& context) override;
  [[nodiscard]] std::pair<double, double> betas() const override { return {beta1_, beta2_}; }

  double beta1_;
  double beta2_;
  float epsilon_;
};

template <Backend B>
class Sgd : public Optimizer<B> {
 public:
  /// A collective call, which checks that all ranks have the same options.
  explicit Sgd(DataParallel<B>& ddp, const SgdOptions& options = {}, detail::Where where = detail::Where::current());

 private:
  void update(const detail::UpdateContext& context) override;

  float momentum_;
};

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/step/optimizers-inl.hpp>
#endif
