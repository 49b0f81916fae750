/// @file
/// Saves a run when that is due or a signal asks, and resumes it on any rank count. Every call but `add...` is
/// collective. Memory that is added is borrowed, and must outlive the Checkpoints. Rank 0's values are the ones saved.
#pragma once

#include <accel/data/sampler.hpp>
#include <accel/detail/checkpoint/archive.hpp>
#include <accel/detail/control/stop_signals.hpp>
#include <accel/train/optimizers.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace accel {

struct CheckpointOptions {
  std::string directory = {};
  std::size_t every = 0;        ///< Steps between saves, or 0 to save only on a stop or by `save()`.
  std::size_t keep = 3;         ///< How many of the newest stay.
  bool stop_on_signals = true;  ///< SIGTERM, SIGINT and SIGUSR1 make all ranks save and stop.
};

struct CheckpointOutcome {
  bool saved = false;
  bool stopping = false;  ///< The work is saved, and every rank should return now.
};

template <Backend B>
class Checkpoints {
  using Where = detail::Where;

 public:
  /// Holds only what is added, for a trainer that has no DataParallel.
  Checkpoints(ProcessGroup<B>& group, const CheckpointOptions& options, Where where = Where::current())
      : group_(group), options_(options), where_(where), archive_(group, options.directory, where) {
    detail::require(options.keep > 0, "Checkpoints would keep none. Set keep to 1 or more.");
    if (options.stop_on_signals) signals_.emplace();
  }

  /// Holds weights, buffers, the loss scale and the count of updates. Add your own optimizer's state.
  Checkpoints(DataParallel<B>& ddp, const CheckpointOptions& options, Where where = Where::current())
      : Checkpoints(ddp.group(), options, where) {
    ddp_ = &ddp;
    const detail::BucketPlan& plan = ddp.reducer_.plan();
    for (std::size_t p = 0; p < plan.parameters.size(); ++p) {
      const Parameter& parameter = plan.parameters[p];
      if (plan.tied_to[p] == p) contents_.add("model/" + parameter.name, parameter.shape, parameter.data, false);
    }
    for (const Tensor& buffer : ddp.weights_.buffers()) {
      contents_.add("buffer/" + buffer.name, buffer.shape, buffer.data, false);
    }
    contents_.add("accel/updates", {}, {&ddp.state_.data()->updates, DataType::i64}, false);
    add_scaler("accel/loss_scaler", &ddp.state_.data()->scaler, false);
  }

  /// Holds the optimizer's state too.
  Checkpoints(DataParallel<B>& ddp, Optimizer<B>& optimizer, const CheckpointOptions& options,
              Where where = Where::current())
      : Checkpoints(ddp, options, where) {
    optimizer.require_for(ddp);
    optimizer_ = &optimizer;
    header_.settings = optimizer.settings_;
    for (std::size_t a = 0; a < optimizer.arrays_.size(); ++a) {
      contents_.add_state(detail::cat("optimizer/", optimizer.arrays_[a], '/'), ddp.reducer_.plan(), ddp.shard(),
                          optimizer.array(a), false);
    }
  }

  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;

  /// A tensor in device memory.
  void add(const Tensor& tensor) { contents_.add("user/" + tensor.name, tensor.shape, tensor.data, false); }

  /// An array in host or device memory, which must keep its size and address.
  template <WritableView V>
    requires ElementView<V>
  void add(const std::string& name, V& array) {
    const auto span = detail::span_of(array);
    contents_.add("user/" + name, {span.size()}, span.data(), !detail::DeviceView<V>);
  }

  /// A number on the host.
  template <class T>
    requires std::is_arithmetic_v<T> && (!std::is_const_v<T>)
  void add(const std::string& name, T& value) {
    if constexpr (Element<T>) {
      contents_.add("user/" + name, {}, &value, true);
    } else {
      contents_.add("user/" + name, {sizeof value}, {&value, DataType::u8}, true);
    }
  }

  void add(const std::string& name, LossScaler& scaler) { add_scaler("user/" + name, &scaler, true); }

  /// Anything else, such as a loader's position. All ranks call `save`, and all get rank 0's result in `load`.
  void add_bytes(const std::string& name, std::function<std::string()> save,
                 std::function<void(std::string_view)> load) {
    detail::require(save && load, "add_bytes needs both functions for ", detail::quote(name), '.');
    contents_.add({.header = {"user/" + name, {}}, .save = std::move(save), .load = std::move(load)});
  }

  /// One of your optimizer's arrays of `ddp.shard().state_size`. It moves between rank counts, sharded or not.
  template <WritableView V>
    requires ElementView<V>
  void add_sharded(const std::string& name, V& array) {
    const auto span = detail::span_of(array);
    detail::require(ddp_ != nullptr, "add_sharded needs the shards of a DataParallel. Make the Checkpoints from it.");
    detail::require(span.size() == ddp_->shard().state_size, detail::quote(name), " has ", span.size(),
                    " elements. Give it shard().state_size, which is ", ddp_->shard().state_size, '.');
    contents_.add_state("user/" + name + '/', ddp_->reducer_.plan(), ddp_->shard(), span.data(),
                        !detail::DeviceView<V>);
  }

  /// Restores everything from the newest good checkpoint, and returns the step to go on with: 0 if there is none.
  /// The sampler must give the same samples as before.
  [[nodiscard]] std::size_t resume(const DistributedSampler& sampler) {
    header_.sampler = detail::describe_order(sampler.options());
    if (ddp_ != nullptr && ddp_->reducer_.plan().fixed_point()) {
      header_.settings += detail::cat("\nreproducible micro-batches of ", sampler.options().micro_batch);
    }
    return resume();
  }

  /// The same for a loader of your own.
  [[nodiscard]] std::size_t resume() {
    detail::require(!contents_.sealed(), "resume() was called twice. Call it once, before the first step.");
    detail::require_same(group_, "the checkpoints",
                         detail::cat("every ", options_.every, "\nstop_on_signals ", options_.stop_on_signals, '\n',
                                     header_.sampler, contents_.seal()),
                         where_);
    if (options_.every > 0 || options_.stop_on_signals) archive_.claim();  // Fails now, and not hours from now.
    if (auto found = archive_.find()) restore(*found);
    resumed_ = true;
    return steps_;
  }

  /// Call this when a step is over. With a DataParallel it costs nothing unless it saves.
  [[nodiscard]] CheckpointOutcome after(const DistributedSampler::Step& step) {
    detail::require(!resumed_ || !header_.sampler.empty(),
                    "after() was given a sampler's step, but resume() was not given the sampler. Pass it.");
    const CheckpointOutcome outcome = after(step.index());
    // A request takes steps to reach all ranks, and none may follow.
    return step.is_last() && !outcome.stopping && interrupted() ? CheckpointOutcome{true, true} : outcome;
  }

  /// The same for a loader of your own, with the number of the step that is over, from 0. Ask `interrupted()` after
  /// the last.
  [[nodiscard]] CheckpointOutcome after(std::size_t step) {
    require_ready("after");
    const std::size_t finished = ddp_ != nullptr ? steps() : steps_ + 1;
    detail::require(step + 1 == finished, detail::who(group_.world()), ": after() was told of step ", step,
                    " at the end of ", detail::counted(finished, "step"),
                    ". Number the steps from 0, and go on from what resume() returns.");
    const bool due = options_.every > 0 && finished / options_.every > steps_ / options_.every;
    steps_ = finished;
    if (ddp_ != nullptr && signalled()) ddp_->request_stop();
    const bool stopping = ddp_ != nullptr ? ddp_->stopping() : signals_ && group_.any(signalled(), where_);
    if (due || stopping) save();
    if (stopping) (void)interrupted();
    return {due || stopping, stopping};
  }

  /// For long work between steps, such as evaluation: whether a signal has asked any rank to stop. If so the last
  /// finished step is saved, and every rank should return now.
  [[nodiscard]] bool interrupted() {
    require_ready("interrupted");
    if (!group_.any(signalled(), where_)) return false;
    if (saved_at_ != steps()) save();
    auto& job = group_.executor().job();
    if (group_.is_main() && !job.stopped()) {
      detail::notice("stopped by a signal after ", detail::counted(steps(), "step"),
                     ", which are saved. The same command goes on from there.");
    }
    job.mark_stopped();
    return true;
  }

  /// Saves the last finished step now, as after a run's last. Without a DataParallel, `after` must have been told of
  /// it.
  void save() {
    write(archive_, options_.keep);
    saved_at_ = steps();
  }

  /// Saves it in another directory, in place of the earlier ones there, say because it is the best so far.
  void save_to(const std::string& directory) {
    detail::Archive<B> other(group_, directory, where_);
    write(other, 1);
  }

 private:
  [[nodiscard]] bool signalled() const noexcept { return signals_ && detail::StopSignals::arrived(); }
  [[nodiscard]] std::size_t steps() const noexcept { return ddp_ != nullptr ? ddp_->log_.steps() : steps_; }

  void require_ready(const char* call) const {
    detail::require(resumed_, call, "() came before resume(). Resume first, or earlier work could be replaced.");
    if (ddp_ == nullptr) return;
    ddp_->require_phase(false, call);
    detail::require(
        !ddp_->optimizer_has_state_ || ddp_->optimizer_ == optimizer_,
        "these checkpoints would lack the optimizer's state. Make them with Checkpoints(ddp, optimizer, ...).");
  }

  void write(detail::Archive<B>& archive, std::size_t keep) {
    require_ready("save");
    if (ddp_ != nullptr) {
      ddp_->sync_buffers(where_);
      ddp_->check_replicas(where_);
    }
    group_.synchronize();
    if (ddp_ != nullptr && ddp_->reducer_.plan().sharded) archive.refuse_shards(contents_, ddp_->shard().state_size);
    header_.steps = steps();
    archive.save(header_, contents_, keep);
  }

  void add_scaler(std::string name, LossScaler* place, bool on_host) {
    using Values = std::array<double, 3>;
    const auto fetch = [this, place, on_host] {
      LossScaler scaler = on_host ? *place : LossScaler::off();
      if (!on_host) group_.executor().transfer(&scaler, place, sizeof scaler, true);
      return scaler;
    };
    const auto save = [fetch] {
      const LossScaler::State state = fetch().state();
      const Values values{static_cast<double>(state.scale), static_cast<double>(state.quiet_steps),
                          state.dynamic ? 1.0 : 0.0};
      return std::string(reinterpret_cast<const char*>(values.data()), sizeof values);
    };
    const auto load = [this, place, on_host, fetch](std::string_view bytes) {
      Values values{};
      std::memcpy(values.data(), bytes.data(), sizeof values);
      LossScaler scaler = fetch();
      scaler.restore({static_cast<float>(values[0]), static_cast<int>(values[1]), values[2] != 0});
      on_host ? (void)(*place = scaler) : group_.executor().transfer(place, &scaler, sizeof scaler, false);
    };
    contents_.add(
        {.header = {std::move(name), {std::tuple_size_v<Values>}, DataType::f64}, .save = save, .load = load});
  }

  void restore(typename detail::Archive<B>::Found& found) {
    const detail::Header& saved = found.header;
    if (saved.sampler != header_.sampler) {
      const auto [was, is] = detail::first_different_lines(saved.sampler, header_.sampler);
      throw UsageError(detail::cat(found.file, " was saved with other sampler settings, so samples would be repeated ",
                                   "or lost.\n  then: ", was, "\n  now:  ", is,
                                   "\nUse the same, or another directory. Nothing was changed."));
    }
    detail::require(ddp_ == nullptr || (!ddp_->restored_ && steps() == 0), found.file,
                    " would replace weights that have ",
                    "been trained or resumed already. Resume once, and keep a best model with save_to().");
    group_.synchronize();
    archive_.load(found, contents_);
    saved_at_ = steps_ = saved.steps;
    if (ddp_ != nullptr) ddp_->resume_at(steps_);
    if (!group_.is_main()) return;
    detail::notice("resuming after ", detail::counted(steps_, "step"), " from ", found.file, '.');
    if (saved.settings == header_.settings) return;
    const auto [was, is] = detail::first_different_lines(saved.settings, header_.settings);
    detail::warn("the run had ", was, ", and now has ", is, '.');
  }

  ProcessGroup<B>& group_;
  DataParallel<B>* ddp_ = nullptr;
  const Optimizer<B>* optimizer_ = nullptr;
  CheckpointOptions options_;
  Where where_;
  detail::Archive<B> archive_;
  detail::Contents contents_;
  detail::Header header_;
  std::optional<detail::StopSignals> signals_;
  std::size_t steps_ = 0;  // Finished, at the last `after`.
  std::optional<std::size_t> saved_at_;
  bool resumed_ = false;
};

}  // namespace accel
