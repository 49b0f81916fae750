/// @file
/// Turns autograd's backward passes into those of DataParallel.
///
/// Buckets may leave only in a step's last pass, and a plain `backward()` does not say whether it is that. It is taken
/// to be once the first two steps have had one pass each, unless there is another model, whose loss might pass through
/// this one. Otherwise the buckets wait for the step's end.
#pragma once

#include <accel/detail/comm/executor.hpp>
#include <accel/detail/torch/gradients.hpp>
#include <accel/detail/torch/norm_exchange.hpp>
#include <accel/train/data_parallel.hpp>

#include <torch/csrc/autograd/graph_task.h>
#include <algorithm>
#include <atomic>
#include <cstddef>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class TorchPasses {
 public:
  struct Rules {
    bool scales_loss;
    bool accumulates;  ///< A pass is the last only if it says so.
  };

  TorchPasses(DataParallel<B>& ddp, const ModuleTensors& tensors, const NormExchange& norms, const Rules& rules)
      : ddp_(ddp),
        group_(ddp.group()),
        norms_(norms),
        weighted_passes_(group_.executor().streams().weighted_passes()),
        rules_(rules),
        floats_(torch::TensorOptions(device_of(group_)).dtype(torch::kFloat)) {
    const std::vector<ModuleTensors::Entry>& entries = tensors.entries();
    std::vector<std::vector<std::size_t>> positions(entries.size());
    for (const ModuleTensors::Entry& entry : entries) {
      if (entry.trained) positions[entry.first].push_back(entry.parameter);
    }
    for (std::size_t e = 0; e < entries.size(); ++e) {
      if (positions[e].empty() || entries[e].memory.numel() == 0) continue;
      gradients_.emplace_back(entries[e], std::move(positions[e]), ddp.grad(entries[e].parameter),
                              [this](TorchGradient& to, const torch::Tensor& gradient) { take(to, gradient); });
    }
  }

  [[nodiscard]] std::deque<TorchGradient>& gradients() noexcept { return gradients_; }

  [[nodiscard]] bool holds_any() const {
    return std::any_of(gradients_.begin(), gradients_.end(), [](const TorchGradient& one) { return one.is_held(); });
  }

  /// `count` is undefined for a loss that has none. If it `may_be_zero`, the gradients of that case, 0/0, are dropped.
  void backward(const torch::Tensor& loss, const torch::Tensor& count, bool may_be_zero, std::optional<bool> last) {
    require(loss.defined() && loss.numel() == 1, group_.who(), ": backward() needs a loss of one element.");
    require(!count.defined() || count.numel() == 1, group_.who(), ": backward() needs a count of one element.");
    require(
        !count.defined() || loss.scalar_type() != torch::kHalf, group_.who(),
        ": a count could overflow the gradient of a loss in fp16. Compute the loss from outputs.to(torch::kFloat).");
    follow_stream(group_);
    for (TorchGradient& gradient : gradients_) gradient.hook();
    rules_.accumulates = rules_.accumulates || last.has_value();
    begin_pass(last);
    torch::Tensor seed = torch::from_blob(const_cast<float*>(pass_.value().loss_scale()), {}, floats_);
    torch::Tensor term = scalar(loss);
    if (count.defined()) {
      const torch::Tensor items = scalar(count);
      add(count_, items);
      term = torch::where(items == 0, 0, term * items);  // A mean over nothing is NaN.
      seed = seed * items;
      if (may_be_zero && norms_.empty()) counts_any_ = items != 0;
    } else {
      has_uncounted_ = true;
    }
    add(loss_, term);
    const Running running(*this, count.defined() || rules_.scales_loss);
    loss.backward(seed.to(loss.options(), false, true).reshape(loss.sizes()));
  }

  /// Gives the status a loss that only a plain `backward()` has seen.
  void report(const torch::Tensor& loss) {
    if (!loss_.defined() && loss.defined()) loss_ = scalar(loss);
  }

  /// Marks what the last pass has not, and gives the step its count and loss.
  void end_passes() {
    for (TorchGradient& gradient : gradients_) note_if_assigned(gradient), gradient.catch_up();
    if (!holds_any() && got_gradients_) forget();
    if (holds_any() && !count_.defined()) has_uncounted_ = true;
    require(!misweighted_, group_.who(), ": this module has gradients from a loss that was weighted for another ",
            "module's step. Wrap one module that holds both, or drop them with zero_grad().");
    require(!has_uncounted_ || !count_.defined(), group_.who(),
            ": some of this step's backward passes had a count and ",
            "some had none. Call backward(loss, count) for all of them, or for none.");
    if (assigned_ != nullptr && (count_.defined() || rules_.scales_loss)) {
      throw UsageError(cat(
          group_.who(), ": the program has set the gradient of ", quote(assigned_->entry().name),
          ", which would be divided by the count and the loss scale. Do that in a function that you give to step()."));
    }
    if (!pass_ && !holds_any()) return;
    if (!pass_) open(false);
    for (TorchGradient& gradient : gradients_) {
      if (gradient.is_held() && !gradient.is_marked()) mark(gradient);
    }
    const BackwardPass<B>& pass = pass_.value();
    count_.defined() ? pass.count(count_.const_data_ptr<double>()) : pass.count(has_uncounted_ ? 1 : 0);
    if (loss_.defined()) pass.loss(loss_.const_data_ptr<double>());
  }

  void end_step() {
    for (TorchGradient& gradient : gradients_) gradient.end_step();
    if (passes_ > 1) rules_.accumulates = true;
    if (passes_ == 1) ++steps_of_one_pass_;
    passes_ = 0;
    in_last_ = false;
    assigned_ = nullptr;
    pass_.reset();
    forget();
  }

 private:
  /// Tells the hooks, which may run on autograd's threads, that this pass has been begun.
  class Running {
   public:
    Running(TorchPasses& passes, bool weighted) : passes_(passes), weight_(weighted ? 1 : 0) {
      passes_.running_ = true;
      passes_.weighted_passes_ += weight_;
    }
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running() {
      passes_.running_ = false;
      passes_.counts_any_.reset();
      passes_.weighted_passes_ -= weight_;
    }

   private:
    TorchPasses& passes_;
    int weight_;
  };

  [[nodiscard]] torch::Tensor scalar(const torch::Tensor& value) const {
    const auto doubles = floats_.dtype(torch::kDouble);
    return value.is_cpu() ? torch::full({}, value.item(), doubles)
                          : value.detach().reshape({}).to(doubles, false, true);
  }

  static void add(torch::Tensor& sum, const torch::Tensor& term) { sum = sum.defined() ? sum + term : term; }

  /// The passes so far count for nothing, as after `zero_grad()`.
  void forget() {
    count_ = loss_ = torch::Tensor();
    got_gradients_ = has_uncounted_ = misweighted_ = false;
  }

  void begin_pass(std::optional<bool> last) {
    require(!in_last_, group_.who(), ": a backward pass reached the module after its step's last, whose gradients may ",
            "have been sent. ",
            rules_.accumulates ? "Call step() first, or give every pass but the last `.last = false`."
                               : "Its first steps had one pass each. If a step may have more, set "
                                 "TorchOptions::accumulates.");
    if (got_gradients_ && !holds_any()) forget();
    const bool is_alone = group_.executor().streams().models().size() == 1;
    in_last_ = last.value_or(!rules_.accumulates && steps_of_one_pass_ >= 2 && is_alone);
    ++passes_;
    if (!pass_ || sends_early()) open(sends_early());
  }

  /// The calls of synchronised norms go on until the backward pass ends, so buckets could not get ahead of them.
  [[nodiscard]] bool sends_early() const noexcept { return in_last_ && norms_.empty(); }

  void note_if_assigned(const TorchGradient& gradient) {
    if (gradient.is_assigned()) assigned_ = &gradient;
  }

  /// One of DataParallel's passes stands for all but the last, and the step's totals go with whichever is open at its
  /// end.
  void open(bool last) {
    if (pass_) pass_->count(0);
    pass_ = ddp_.backward_pass({.last = last});
    (void)pass_->loss_scale();
  }

  void take(TorchGradient& to, const torch::Tensor& gradient) {
    const int task = torch::autograd::get_current_graph_task_id();
    if (!running_ && task != std::exchange(task_, task)) begin_plain_pass();
    require(!to.is_marked(), group_.who(), ": ", quote(to.entry().name), " got a second gradient in the step's last ",
            "backward pass, as from a pass within it. Give that pass `.last = false`.");
    note_if_assigned(to);
    to.add(counts_any_.defined() ? torch::where(counts_any_, gradient.to_dense(), 0) : gradient);
    got_gradients_ = true;
    if (sends_early()) mark(to);
  }

  void begin_plain_pass() {
    const bool weighted = weighted_passes_ > 0;
    require(!rules_.scales_loss || weighted, group_.who(),
            ": loss scaling is on, and loss.backward() cannot apply it. ", "Call ddp.backward(loss) in its place.");
    begin_pass(weighted ? std::optional(false) : std::nullopt);
    misweighted_ = misweighted_ || weighted;
    has_uncounted_ = true;
  }

  void mark(TorchGradient& gradient) {
    auto stream = other_stream(group_);
    gradient.note_marked();
    for (const std::size_t p : gradient.positions()) pass_.value().ready(p, stream ? *stream : group_.stream());
  }

  DataParallel<B>& ddp_;
  ProcessGroup<B>& group_;
  const NormExchange& norms_;
  std::atomic<int>& weighted_passes_;
  Rules rules_;
  torch::TensorOptions floats_;
  std::deque<TorchGradient> gradients_;
  std::optional<BackwardPass<B>> pass_;
  torch::Tensor count_;  // These two are doubles on the device, or undefined.
  torch::Tensor loss_;
  torch::Tensor counts_any_;  // During a pass whose count the host does not know.
  const TorchGradient* assigned_ = nullptr;
  std::size_t passes_ = 0;  // Of this step.
  std::size_t steps_of_one_pass_ = 0;
  int task_ = -1;  // Autograd's number for the newest plain pass.
  bool running_ = false;
  bool in_last_ = false;
  bool got_gradients_ = false;
  bool has_uncounted_ = false;  // Such passes make one batch together, as under Python's DistributedDataParallel.
  bool misweighted_ = false;
};

}  // namespace accel::detail
