/// @file
/// Saves and resumes a run.
#pragma once

#include <accel/data/sampler.hpp>
#include <accel/train/optimizers.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace accel {

namespace detail {

class CheckpointFolder;
class Companions;
class Contents;
class Counted;
struct Header;
template <Backend B>
class Inspection;
template <Backend B>
class Models;
template <Backend B>
class Saver;
template <Backend B>
class StepSnapshot;
template <Backend B>
class StopPoll;

}  // namespace detail

/// The options of Checkpoints.
struct CheckpointOptions {
  std::string directory = {};   ///< The folder for the files. It is made if it is missing.
  std::size_t every = 0;        ///< The steps between saves, or 0 to save only on a stop or by `save()`.
  std::size_t keep = 3;         ///< How many of the newest checkpoints to keep.
  bool stop_on_signals = true;  ///< SIGTERM, SIGINT, SIGUSR1, SIGHUP and SIGPIPE make all ranks save and stop.
  /// Save the weights that have Parameter::frozen set. If false, only a checksum of each is saved, and you must load
  /// them before `resume`.
  bool frozen_weights = true;
  /// When the job loses a rank, let the others save the last finished step, if they hold all of its state.
  bool save_on_failure = true;
  /// Let a save return once the state has been copied, while a thread writes the file. See Checkpoints::wait.
  bool background = false;
  /// Let each rank write its part of the file, if all of them see the directory. Otherwise rank 0 writes all of it.
  bool by_rank = false;
};

/// Tells Checkpoints::add_replicated when your program writes an array.
enum class Changes : std::uint8_t {
  at_any_time,     ///< At any point of a step. accel then copies it at the end of every step.
  only_in_update,  ///< Only by the function that is given to `step` or `apply`, so it needs no copy.
};

/// What Checkpoints::after did.
struct CheckpointOutcome {
  bool saved = false;     ///< It saved a checkpoint. With `background`, the file may not be written yet.
  bool stopping = false;  ///< The job was asked to stop and the work is saved, so every rank should return now.
};

/// Saves a run at intervals, on a signal, or when a rank is lost, and resumes it on any rank count. Make it, add any
/// state of your own, call `resume` once, and call `after` at the end of every step.
///
/// All calls are collective, except those that add state. Memory that you add is borrowed, and must outlive the
/// Checkpoints. Rank 0's values are the ones that are saved, except by `add_per_rank` and `add_sharded`.
template <Backend B>
class Checkpoints {
  using Where = detail::Where;
  using StepRange = std::array<std::uint64_t, 2>;  // From the first, and before the second.
  using Moment = std::array<std::uint64_t, 2>;     // The steps so far, and the models' other changes.

 public:
  /// Saves only the count of steps and what you add, for a trainer that has no DataParallel.
  Checkpoints(ProcessGroup<B>& group, const CheckpointOptions& options, Where where = Where::current());

  /// Saves the model's weights and buffers, the loss scale and the count of updates. Add your own optimizer's state.
  Checkpoints(DataParallel<B>& ddp, const CheckpointOptions& options, Where where = Where::current());

  /// Saves the model and the optimizer's state.
  Checkpoints(DataParallel<B>& ddp, Optimizer<B>& optimizer, const CheckpointOptions& options,
              Where where = Where::current());

  /// Saves a TorchParallel and the state of one of libtorch's optimizers.
  template <detail::ForeignOptimizer T>
  Checkpoints(DataParallel<B>& ddp, T& optimizer, const CheckpointOptions& options, Where where = Where::current())
      : Checkpoints(ddp, options, where) {
    add(optimizer);
  }

  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;

  /// Waits for a save in the background. If the job has lost a rank, this is where the other ranks save.
  ~Checkpoints();

  /// Adds another model of the same group. It keeps its own count of steps, so it may make any number of them in each
  /// step of the run.
  void add(const std::string& name, DataParallel<B>& ddp) { add_model(name, ddp, nullptr); }

  /// Adds another model, and its optimizer.
  void add(const std::string& name, DataParallel<B>& ddp, Optimizer<B>& optimizer) { add_model(name, ddp, &optimizer); }

  /// Adds another optimizer of a model that is already saved here.
  void add(Optimizer<B>& optimizer);

  /// Adds another TorchParallel, and its libtorch optimizer.
  template <detail::ForeignOptimizer T>
  void add(const std::string& name, DataParallel<B>& ddp, T& optimizer) {
    add(name, ddp);
    add(optimizer);
  }

  /// Adds another libtorch optimizer of a model that is already saved here.
  template <detail::ForeignOptimizer T>
  void add(T& optimizer) {
    add_foreign(
        [&](detail::ModuleAdapter& module) { return detail::ForeignOptimizerState<T>::list(optimizer, module); });
  }

  /// Adds one of libtorch's learning-rate schedulers. Call its `step()` before `after`.
  template <detail::ForeignScheduler T>
  void add(const std::string& name, T& scheduler) {
    add_foreign([&](detail::ModuleAdapter& module) {
      return detail::ForeignSchedulerState<T>::list("user/" + name, scheduler, module);
    });
  }

  /// Adds a tensor in device memory.
  void add(const Tensor& tensor) { add_own(own(tensor), false); }

  /// Adds an array in host or device memory, which must keep its size and address.
  template <WritableView V>
    requires ElementView<V>
  void add(const std::string& name, V& array) {
    add_own(own(name, array), false);
  }

  /// Adds a number in host memory.
  template <class T>
    requires std::is_arithmetic_v<T> && (!std::is_const_v<T>)
  void add(const std::string& name, T& value) {
    add_own(own(name, value), false);
  }

  /// Adds a loss scaler that you use by itself. That of a DataParallel is saved with it.
  void add(const std::string& name, LossScaler& scaler) { add_own(own(name, scaler), false); }

  /// Adds anything else, such as a loader's position, as bytes. To save, all ranks call `save`. To resume, all get rank
  /// 0's bytes in `load`. If another rank returns different bytes, and not an empty string, accel warns.
  void add_bytes(const std::string& name, std::function<std::string()> save,
                 std::function<void(std::string_view)> load);

  /// Like `add`, for a tensor that is the same on all ranks whenever they call `after`. Any rank can then save it when
  /// another is lost, so prefer this to `add` where it is true.
  void add_replicated(const Tensor& tensor, Changes changes = Changes::at_any_time) {
    add_own(own(tensor), true, changes);
  }

  /// The same for an array in host or device memory.
  template <WritableView V>
    requires ElementView<V>
  void add_replicated(const std::string& name, V& array, Changes changes = Changes::at_any_time) {
    add_own(own(name, array), true, changes);
  }

  /// The same for a number or a LossScaler.
  template <class State>
    requires(!std::is_const_v<State>) && (std::is_arithmetic_v<State> || std::is_same_v<State, LossScaler>)
  void add_replicated(const std::string& name, State& state) {
    add_own(own(name, state), true);
  }

  /// Like `add_bytes`, for state that is the same on all ranks. `after` calls `save` in every step, so that must be
  /// quick and make no collective call.
  void add_replicated(const std::string& name, std::function<std::string()> save,
                      std::function<void(std::string_view)> load);

  /// Adds an array of which each rank has its own, and gets its own back. The run cannot then resume on another rank
  /// count.
  template <WritableView V>
    requires ElementView<V>
  void add_per_rank(const std::string& name, V& array) {
    add_row(name, detail::operand(array));
  }

  /// The same for a number.
  template <class T>
    requires std::is_arithmetic_v<T> && (!std::is_const_v<T>)
  void add_per_rank(const std::string& name, T& value) {
    using Item = std::conditional_t<Element<T>, T, std::uint8_t>;
    std::span items(reinterpret_cast<Item*>(&value), Element<T> ? 1 : sizeof value);
    add_per_rank(name, items);
  }

  /// Adds bytes of which each rank has its own, in a way that can resume on any rank count. `load` gets the bytes of
  /// every rank that saved, and takes this rank's share of them.
  void add_per_rank(const std::string& name, std::function<std::string()> save,
                    std::function<void(const std::vector<std::string>&)> load);

  /// Adds an array of your own optimizer's state, which has Shard::state_size elements and is laid out as
  /// DataParallel::shard says. It resumes on any rank count, sharded or not.
  template <WritableView V>
    requires ElementView<V>
  void add_sharded(const std::string& name, V& array) {
    add_by_parameter(name, nullptr, detail::operand(array));
  }

  /// The same for a model that you added with `add`.
  template <WritableView V>
    requires ElementView<V>
  void add_sharded(const std::string& name, const DataParallel<B>& ddp, V& array) {
    add_by_parameter(name, &ddp, detail::operand(array));
  }

  /// Restores everything from the newest good checkpoint, and returns the number of the step to go on with. That is 0
  /// if there is no checkpoint. The sampler must give the same samples as in the run that saved.
  [[nodiscard]] std::size_t resume(const DistributedSampler& sampler);

  /// Like `resume`, for a sampler that may differ from that of the checkpoint, say in its batch size. If its size, seed
  /// and `shuffle` are the same, it is set to go on at the very next sample, and otherwise at the start of its data.
  /// Later starts of the run must call this too.
  [[nodiscard]] std::size_t resume_with_new(DistributedSampler& sampler);

  /// Like `resume` with a sampler, for a loader of your own.
  [[nodiscard]] std::size_t resume();

  /// Call this at the end of every step. It saves if that is due or if the job was asked to stop, and says whether to
  /// stop. With a DataParallel it costs next to nothing unless it saves.
  [[nodiscard]] CheckpointOutcome after(const DistributedSampler::Step& step);

  /// The same for a loader of your own. `step` is the number of the step that has just ended, from 0. After the last
  /// one, call `interrupted()` too.
  [[nodiscard]] CheckpointOutcome after(std::size_t step);

  /// Whether a signal has asked any rank to stop. If so, the last finished step is saved, and every rank should return
  /// now. Call it now and then during long work between steps, such as evaluation.
  [[nodiscard]] bool interrupted();

  /// Saves the last finished step now, say at the end of the run. If the Checkpoints was made from a group, call
  /// `after` for that step first.
  void save();

  /// Waits until a save in the background is on the disk, or throws its error. `after` throws that error too, as soon
  /// as it is known.
  void wait();

  /// Saves the last finished step in another directory, and removes the other checkpoints there. Use it to keep the
  /// best model so far.
  void save_to(const std::string& directory);

 private:
  static detail::StateTensor own(const Tensor& tensor) { return detail::whole_tensor("", tensor); }
  template <class State>
  static detail::StateTensor own(const std::string& name, State& state) {
    if constexpr (!std::is_arithmetic_v<State>) {
      const auto span = detail::span_of(state);
      return detail::whole_tensor(name, {span.size()}, span.data(), !detail::DeviceView<State>);
    } else if constexpr (Element<State>) {
      return detail::whole_tensor(name, {}, &state, true);
    } else {
      return detail::whole_tensor(name, {sizeof state}, {&state, DataType::u8}, true);
    }
  }
  static detail::StateTensor own(const std::string& name, LossScaler& scaler);
  static detail::StateTensor own(const char* call, const std::string& name, std::function<std::string()> save,
                                 std::function<void(std::string_view)> load);
  void add_own(detail::StateTensor tensor, bool replicated, Changes changes = Changes::at_any_time);
  void add_foreign(const std::function<detail::State(detail::ModuleAdapter&)>& list);
  void add_row(const std::string& name, const detail::Operand& array);
  void add_model(const std::string& name, DataParallel<B>& ddp, Optimizer<B>* optimizer);
  void add_by_parameter(const std::string& name, const DataParallel<B>* ddp, const detail::Operand& array);
  [[nodiscard]] bool signalled() const noexcept;
  [[nodiscard]] bool hears_signal();
  [[nodiscard]] bool accumulates();
  [[nodiscard]] std::size_t steps() const noexcept;
  [[nodiscard]] Moment moment() const noexcept;
  [[nodiscard]] CheckpointOutcome end_step(std::size_t step);
  void require_ready(const char* call) const;
  [[nodiscard]] detail::Header header(std::size_t steps) const;
  [[nodiscard]] std::vector<std::string> compute(bool only_replicated) const;
  void compare_ranks(const std::vector<std::string>& computed, bool only_replicated);
  void spot_check_replicas();
  bool write(detail::Saver<B>& saver, std::size_t keep, const StepRange& good, bool in_background);
  std::size_t start(const DistributedSampler* sampler, bool may_be_new);
  void restore_newest();
  void prepare_to_survive();
  void note_finished_step();
  void save_alone();

  ProcessGroup<B>& group_;
  CheckpointOptions options_;
  detail::Caller caller_;
  std::unique_ptr<detail::CheckpointFolder> folder_;
  std::unique_ptr<detail::Contents> contents_;
  std::unique_ptr<detail::Models<B>> models_;
  std::unique_ptr<detail::Inspection<B>> inspection_;
  std::unique_ptr<detail::Saver<B>> saver_;
  std::unique_ptr<detail::StopPoll<B>> poll_;          // Null unless signals or accel's launcher stop the run.
  std::unique_ptr<detail::StepSnapshot<B>> snapshot_;  // Null unless a rank can save alone.
  std::string why_not_alone_;
  std::unique_ptr<detail::Companions> companions_;
  std::shared_ptr<std::function<void()>> step_watcher_;
  std::unique_ptr<detail::Counted> could_save_;
  std::optional<DistributedSampler> sampler_;
  std::string settings_;   // Those that a resumed run may change, with a warning.
  std::size_t steps_ = 0;  // Finished, at the last `after`.
  std::size_t resumed_at_ = 0;
  std::optional<Moment> saved_at_;
  StepRange good_{};       // Where the newest checkpoint with finite values is.
  bool save_due_ = false;  // Until it has been made, which may wait or fail.
  bool stop_due_ = false;
  bool told_of_waiting_ = false;
  bool resumed_ = false;
  bool may_write_ = false;      // Otherwise the program may only be reading another run's folder.
  bool follows_steps_ = false;  // `after` has been called, so these are not kept only for the best step.
  bool sampler_may_be_new_ = false;
};

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/checkpoint/checkpoints-inl.hpp>
#endif
