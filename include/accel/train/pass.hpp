/// @file
/// One backward pass of DataParallel: where the model gets its seed and its gradients, and says what it counted.
#pragma once

#include <accel/train/reducer.hpp>
#include <accel/train/step_state.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace accel {

/// What a pass's loss is, over the tokens or samples that it counts.
enum class LossKind : std::uint8_t { sum, mean };

namespace detail {

/// The types in which a loss or a count may lie in device memory.
template <class T>
concept ScalarElement = Element<T> && sizeof(T) >= 4;

/// The open pass's loss and count, on their way into the tally.
template <Backend B>
class PassLedger {
 public:
  PassLedger(ProcessGroup<B>& group, StepState* state, double* record, LossKind kind, bool exact,
             const LossScaler& scaler)
      : group_(group),
        who_(who(group.world())),
        state_(state),
        record_(record),
        mean_(kind == LossKind::mean),
        exact_(exact),
        scale_unread_(scaler.state().dynamic || scaler.scale() != 1) {}

  std::uint64_t open(double default_count) {
    close();
    count_ = {default_count};
    loss_ = {};
    open_ = true;
    counted_ = seeded_ = has_loss_ = false;
    return ++number_;
  }

  void close() {
    if (std::exchange(open_, false)) group_.stream().for_each(1, AddPass{record_, loss_, count_, mean_, exact_});
  }

  void require_open(std::uint64_t number) const {
    require(open_ && number == number_, who_, ": a BackwardPass was used after the next pass or the step had begun. ",
            "Take a new one from backward_pass().");
  }

  const float* seed() {
    scale_unread_ = false;
    if (!mean_) return &state_->scale;
    if (!std::exchange(seeded_, true)) group_.stream().for_each(1, SeedMean{state_, count_});
    return &state_->seed;
  }

  void count(const Scalar& count) {
    require(!seeded_, who_, ": with a mean loss, loss_scale() depends on the count. Call count() before it.");
    require(is_finite(count.value) && count.value >= 0, who_, ": a pass counted ", count.value,
            ". Give the number of tokens or samples.");
    require(!std::exchange(counted_, true), who_, ": count() was called twice in one pass. Give the total once.");
    count_ = keep(count, &state_->pass_count);
  }

  void loss(const Scalar& loss) {
    require(!std::exchange(has_loss_, true), who_, ": loss() was called twice in one pass. Give the total once.");
    loss_ = keep(loss, &state_->pass_loss);
  }

  /// A loss that was not scaled, or a mean that was not weighted, would silently give a gradient that is too small.
  /// The scale's address never changes, so a program may ask for it only once.
  void require_seeded() const {
    require(!open_ || !scale_unread_ || (count_.address == nullptr && count_.value == 0), who_,
            ": loss scaling is on, but no pass has read loss_scale(). Multiply the loss by it.");
    require(!open_ || !mean_ || seeded_ || (count_.address == nullptr && count_.value <= 1), who_,
            ": a pass with a mean loss never read loss_scale(). Multiply the loss by it, even with scaling off: ",
            "it holds the pass's weight.");
  }

 private:
  /// Reads a device value now, in stream order, so that the user may reuse its memory.
  Scalar keep(const Scalar& value, double* place) {
    if (value.address == nullptr) return value;
    group_.stream().for_each(1, KeepScalar{value, place});
    return {.address = place};
  }

  ProcessGroup<B>& group_;
  std::string who_;
  StepState* state_;
  double* record_;
  bool mean_;
  bool exact_;
  bool scale_unread_;
  Scalar count_;
  Scalar loss_;
  std::uint64_t number_ = 0;
  bool open_ = false;
  bool counted_ = false;
  bool seeded_ = false;
  bool has_loss_ = false;
};

}  // namespace detail

/// A handle that is good until the next pass or the end of the step.
template <Backend B>
class BackwardPass {
 public:
  using Stream = typename B::Device::Stream;

  BackwardPass(detail::Reducer<B>& reducer, detail::PassLedger<B>& ledger, std::uint64_t number) noexcept
      : reducer_(&reducer), ledger_(&ledger), number_(number) {}

  /// What to multiply the loss by, in device memory, good in the order of the group's stream.
  [[nodiscard]] const float* loss_scale() const { return ledger().seed(); }

  /// The gradient to add into, in device memory. The address never changes.
  template <Element T = float>
  [[nodiscard]] T* grad(std::size_t parameter) const {
    return static_cast<T*>(reducer().marks().gradient(parameter, data_type<T>).address);
  }

  /// As GradientBuckets::ready.
  void ready(std::size_t parameter) const { reducer().ready(parameter, nullptr, {}); }
  void ready(std::size_t parameter, const void* address) const { reducer().ready(parameter, nullptr, address); }
  void ready(std::size_t parameter, Stream& stream) const { reducer().ready(parameter, &stream, {}); }
  template <detail::Handle T>
  void ready(std::size_t parameter, T* native_stream) const = delete;  ///< Pass a Stream: see `Cuda::adopt`.

  /// How many tokens or samples the loss covers: a host number, or a pointer to device memory. By default, the
  /// batch's samples, or 1 for a pass without a batch.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  void count(Number items) const {
    ledger().count({static_cast<double>(items)});
  }
  template <detail::ScalarElement T>
  void count(const T* items) const {
    ledger().count({0, items, data_type<T>});
  }

  /// The unscaled loss, for StepStatus alone.
  void loss(double value) const { ledger().loss({value}); }
  template <detail::ScalarElement T>
  void loss(const T* value) const {
    ledger().loss({0, value, data_type<T>});
  }

 private:
  [[nodiscard]] detail::PassLedger<B>& ledger() const {
    ledger_->require_open(number_);
    return *ledger_;
  }
  [[nodiscard]] detail::Reducer<B>& reducer() const {
    ledger_->require_open(number_);
    return *reducer_;
  }

  detail::Reducer<B>* reducer_;
  detail::PassLedger<B>* ledger_;
  std::uint64_t number_;
};

}  // namespace accel
