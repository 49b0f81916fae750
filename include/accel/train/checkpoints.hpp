/// @file
/// Saves a run when that is due, a signal asks or a rank is lost, and resumes it on any rank count. Every call but
/// `add...` is collective. Memory that is added is borrowed, and must outlive the Checkpoints. Rank 0's values are the
/// ones saved, except by `add_per_rank`.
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

struct CheckpointOptions {
  std::string directory = {};
  std::size_t every = 0;        ///< Steps between saves, or 0 to save only on a stop or by `save()`.
  std::size_t keep = 3;         ///< How many of the newest stay.
  bool stop_on_signals = true;  ///< SIGTERM, SIGINT, SIGUSR1, SIGHUP and SIGPIPE make all ranks save and stop.
  /// False saves only a checksum of each parameter that was declared `frozen`. Load those weights before `resume`.
  bool frozen_weights = true;
  /// When the job loses a rank, the others save the last finished step, if they have all of it.
  bool save_on_failure = true;
  /// A save returns once the state has been copied, and a thread writes the copy. See `wait`.
  bool background = false;
  /// If all ranks see the directory, each writes its part of the file. Otherwise rank 0 writes all of it.
  bool by_rank = false;
};

/// When an array of `add_replicated` is written.
enum class Changes : std::uint8_t {
  at_any_time,     ///< It is copied at the end of every step.
  only_in_update,  ///< Only by the function that is given to `step` or `apply`, so it needs no copy.
};

struct CheckpointOutcome {
  bool saved = false;     ///< With `background`, it may still be on its way to the disk.
  bool stopping = false;  ///< The work is saved, and every rank should return now.
};

template <Backend B>
class Checkpoints {
  using Where = detail::Where;
  using StepRange = std::array<std::uint64_t, 2>;  // From the first, and before the second.
  using Moment = std::array<std::uint64_t, 2>;     // The steps so far, and the models' other changes.

 public:
  /// Holds only what is added, for a trainer that has no DataParallel.
  Checkpoints(ProcessGroup<B>& group, const CheckpointOptions& options, Where where = Where::current());

  /// Holds weights, buffers, the loss scale and the count of updates. Add your own optimizer's state.
  Checkpoints(DataParallel<B>& ddp, const CheckpointOptions& options, Where where = Where::current());

  /// Holds the optimizer's state too.
  Checkpoints(DataParallel<B>& ddp, Optimizer<B>& optimizer, const CheckpointOptions& options,
              Where where = Where::current());

  /// The same for a TorchParallel and one of libtorch's optimizers.
  template <detail::ForeignOptimizer T>
  Checkpoints(DataParallel<B>& ddp, T& optimizer, const CheckpointOptions& options, Where where = Where::current())
      : Checkpoints(ddp, options, where) {
    add(optimizer);
  }

  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;

  /// Waits for a save in the background. If the job has lost a rank, this is where the others save.
  ~Checkpoints();

  /// A further model of the group. It keeps its own count of steps, so it may make any number in each of the run's.
  void add(const std::string& name, DataParallel<B>& ddp) { add_model(name, ddp, nullptr); }
  void add(const std::string& name, DataParallel<B>& ddp, Optimizer<B>& optimizer) { add_model(name, ddp, &optimizer); }

  /// A further optimizer, of a model that these hold.
  void add(Optimizer<B>& optimizer);

  /// The same two for one of libtorch's optimizers.
  template <detail::ForeignOptimizer T>
  void add(const std::string& name, DataParallel<B>& ddp, T& optimizer) {
    add(name, ddp);
    add(optimizer);
  }
  template <detail::ForeignOptimizer T>
  void add(T& optimizer) {
    add_foreign(
        [&](detail::ModuleAdapter& module) { return detail::ForeignOptimizerState<T>::list(optimizer, module); });
  }

  /// One of libtorch's schedulers. Step it before `after`.
  template <detail::ForeignScheduler T>
  void add(const std::string& name, T& scheduler) {
    add_foreign([&](detail::ModuleAdapter& module) {
      return detail::ForeignSchedulerState<T>::list("user/" + name, scheduler, module);
    });
  }

  /// A tensor in device memory.
  void add(const Tensor& tensor) { add_own(own(tensor), false); }

  /// An array in host or device memory, which must keep its size and address.
  template <WritableView V>
    requires ElementView<V>
  void add(const std::string& name, V& array) {
    add_own(own(name, array), false);
  }

  /// A number on the host.
  template <class T>
    requires std::is_arithmetic_v<T> && (!std::is_const_v<T>)
  void add(const std::string& name, T& value) {
    add_own(own(name, value), false);
  }

  void add(const std::string& name, LossScaler& scaler) { add_own(own(name, scaler), false); }

  /// Anything else, such as a loader's position. All ranks call `save`, and all get rank 0's result in `load`.
  /// A rank that returns other bytes, and not none, causes a warning.
  void add_bytes(const std::string& name, std::function<std::string()> save,
                 std::function<void(std::string_view)> load);

  /// Like `add` and `add_bytes`, for state that all ranks have alike whenever they call `after`. Any of them can then
  /// save it alone. `after` copies it each time, so `save` must be quick, and make no collective call.
  void add_replicated(const Tensor& tensor, Changes changes = Changes::at_any_time) {
    add_own(own(tensor), true, changes);
  }
  template <WritableView V>
    requires ElementView<V>
  void add_replicated(const std::string& name, V& array, Changes changes = Changes::at_any_time) {
    add_own(own(name, array), true, changes);
  }
  template <class State>
    requires(!std::is_const_v<State>) && (std::is_arithmetic_v<State> || std::is_same_v<State, LossScaler>)
  void add_replicated(const std::string& name, State& state) {
    add_own(own(name, state), true);
  }
  void add_replicated(const std::string& name, std::function<std::string()> save,
                      std::function<void(std::string_view)> load);

  /// An array or a number of which each rank has its own, and gets its own back. Another rank count is refused.
  template <WritableView V>
    requires ElementView<V>
  void add_per_rank(const std::string& name, V& array) {
    add_row(name, detail::operand(array));
  }
  template <class T>
    requires std::is_arithmetic_v<T> && (!std::is_const_v<T>)
  void add_per_rank(const std::string& name, T& value) {
    using Item = std::conditional_t<Element<T>, T, std::uint8_t>;
    std::span items(reinterpret_cast<Item*>(&value), Element<T> ? 1 : sizeof value);
    add_per_rank(name, items);
  }

  /// The same for any rank count: `load` gets the bytes of each rank that saved, and takes this rank's share of them.
  void add_per_rank(const std::string& name, std::function<std::string()> save,
                    std::function<void(const std::vector<std::string>&)> load);

  /// One of your optimizer's arrays of `ddp.shard().state_size`. It moves between rank counts, sharded or not.
  template <WritableView V>
    requires ElementView<V>
  void add_sharded(const std::string& name, V& array) {
    add_by_parameter(name, nullptr, detail::operand(array));
  }

  /// The same for a model that has been added.
  template <WritableView V>
    requires ElementView<V>
  void add_sharded(const std::string& name, const DataParallel<B>& ddp, V& array) {
    add_by_parameter(name, &ddp, detail::operand(array));
  }

  /// Restores everything from the newest good checkpoint, and returns the step to go on with: 0 if there is none.
  /// The sampler must give the same samples as before.
  [[nodiscard]] std::size_t resume(const DistributedSampler& sampler);

  /// The same for a sampler that may differ from the checkpoint's. With the same size, seed and `shuffle` it is set to
  /// go on at the very next sample, and otherwise at the start of its data. Later starts of the run call this too.
  [[nodiscard]] std::size_t resume_with_new(DistributedSampler& sampler);

  /// The same for a loader of your own.
  [[nodiscard]] std::size_t resume();

  /// Call this when a step is over. With a DataParallel it costs next to nothing unless it saves.
  [[nodiscard]] CheckpointOutcome after(const DistributedSampler::Step& step);

  /// The same for a loader of your own, with the number of the step that is over, from 0. Ask `interrupted()` after
  /// the last.
  [[nodiscard]] CheckpointOutcome after(std::size_t step);

  /// For long work between steps, such as evaluation: whether a signal has asked any rank to stop. If so the last
  /// finished step is saved, and every rank should return now.
  [[nodiscard]] bool interrupted();

  /// Saves the last finished step now, as after a run's last. If these were made from a group, `after` must have been
  /// told of it.
  void save();

  /// Returns when a save in the background is on the disk, or throws its error. `after` throws that too, as soon as it
  /// is known.
  void wait();

  /// Saves it in another directory, in place of the others there, say because it is the best so far.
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
