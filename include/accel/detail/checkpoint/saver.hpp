/// @file
/// Gets a checkpoint from the ranks' memory to the folder: through rank 0 or by rank, at once or from a copy on a
/// thread. One rank's error is thrown on all of them.
#pragma once

#include <accel/detail/checkpoint/file_work.hpp>
#include <accel/detail/checkpoint/pieces.hpp>
#include <accel/detail/checkpoint/writer.hpp>
#include <accel/detail/device/cpu/streaming_copy.hpp>
#include <accel/device/buffer.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class Saver : FileWork<B> {
  using FileWork<B>::agree, FileWork<B>::attempt, FileWork<B>::run, FileWork<B>::share;
  using FileWork<B>::caller_, FileWork<B>::error_, FileWork<B>::group_;

 public:
  using FileWork<B>::set_caller;

  struct Request {
    Header header;
    std::vector<std::string> computed;  ///< The result of each entry's `save`, if it has one.
    Retention retention;
    FiniteCheck check;
  };

  Saver(ProcessGroup<B>& group, CheckpointFolder& folder, const Contents& contents, const Caller& caller)
      : FileWork<B>(group, "a checkpoint", caller), folder_(folder), contents_(contents), copy_(group.device(), 0) {}

  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver() { abandon(); }

  /// Fails now, and not hours from now. A frozen rank 0 of the job's last start may still hold the folder.
  void claim() {
    attempt(group_.is_main(), [this] { folder_.claim(job().entry().restarted); });
    agree();
    attempt(group_.world().local_rank == 0, [this] { folder_.remove_partial_files(); });
    error_.clear();
  }

  /// From now on each rank writes its part, if all see the claimed folder.
  void write_by_rank() {
    if (group_.size() == 1) return;
    std::optional<PendingFile> probe;
    const std::string name = share(PendingFile::unique_partial_name(), 0);
    agree();  // Other hosts have removed what was left in the folder.
    attempt(group_.is_main(), [&] { probe.emplace(folder_.claim(), "trying the folder of checkpoints", name, true); });
    agree();
    attempt(true, [&] { (void)folder_.open_for_writing(name, ""); });
    if (group_.any(!std::exchange(error_, {}).empty(), caller_)) {
      if (group_.is_main()) notice("not all ranks see rank 0's ", folder_.name(), ", so it writes whole checkpoints.");
      return;
    }
    GroupContext& context = group_.executor().context();
    std::vector<int> ranks(static_cast<std::size_t>(group_.size()));
    for (int rank = 0; rank < group_.size(); ++rank) ranks[static_cast<std::size_t>(rank)] = context.job_rank(rank);
    team_ = std::make_unique<GroupContext>(context.shared_job(), hash(name), std::move(ranks));
  }

  /// Gets the memory for `begin`, and touches it, so that the first pause is as short as the others.
  void reserve(bool frozen_weights) {
    const Draft draft({}, contents_, std::vector<std::string>(contents_.entries().size()));
    std::vector<Extent> extents = draft.extents(writers(), group_.world());
    if (!frozen_weights) std::erase_if(extents, [&](const Extent& one) { return draft.entries()[one.entry].frozen; });
    reserve_for(extents);
    if (copy_.size() > 0) std::memset(copy_.data(), 0, copy_.size());
  }

  /// Returns whether what was saved is surely usable.
  bool save(Request request) {
    const Draft draft = draft_of(request);
    std::optional<CheckpointWriter> writer;
    if (writes()) open(writer, draft, request.check);
    for (const Extent& extent : draft.extents(writers(), group_.world())) {
      read(extent, [&](std::size_t at, std::string_view bytes) {
        if (writes(extent)) writer.value().write(extent.entry, at, bytes);
      });
    }
    return conclude(draft.header().steps, [&] { return !writer || commit(*writer, draft, request); });
  }

  /// Returns once this rank's bytes have been copied. The streams must be idle.
  void begin(Request request) {
    Draft draft = draft_of(request);
    background_ = std::make_unique<Background>(std::move(request), std::move(draft), job().entry().saving);
    Background& work = *background_;
    try {
      work.extents = work.draft.extents(writers(), group_.world());
      copy_aside(work.extents, work.draft.data_start());
      if (writes()) work.thread = std::thread([this, &work] { write_in_background(work); });
    } catch (const std::system_error& error) {
      background_.reset();
      throw_errno("starting a thread to write a checkpoint", error.code().value());
    } catch (...) {
      background_.reset();
      throw;
    }
  }

  [[nodiscard]] bool is_writing() const noexcept { return background_ != nullptr; }

  /// Whether `finish` would return at once.
  [[nodiscard]] bool has_written() { return group_.any(group_.is_main() && background_->done, caller_); }

  /// Waits for what `begin` began, and returns what its check says.
  bool finish() {
    const std::unique_ptr<Background> work = std::move(background_);
    if (work->thread.joinable()) work->thread.join();
    return conclude(work->draft.header().steps, [&] { return work->result(); });
  }

  /// The same with no collective call, for a destructor. Nobody could catch an error, so it fails the job.
  void abandon() noexcept {
    std::unique_ptr<Background> work = std::move(background_);
    if (work && job().is_forked_copy()) return (void)work.release();  // NOLINT(bugprone-unused-return-value)
    if (!work || !work->thread.joinable()) return;
    work->thread.join();
    try {
      (void)work->result();
    } catch (const std::exception& error) {
      warn("the checkpoint after ", counted(work->draft.header().steps, "step"), " was not saved",
           job().failure() != nullptr && dynamic_cast<const JobError*>(&error) ? "." : cat(": ", message_of(error)));
      job().fail("its last checkpoint was not saved.");
    }
  }

  /// Saves with no other rank, in a job that has failed. Says false if another has saved this step or a later one.
  bool save_alone(Request request) {
    const Draft draft(std::move(request.header), contents_, std::move(request.computed));
    const Fd folder = folder_.open();
    const SurvivorsTurn turn(folder, job().timeout());
    const std::vector<std::uint64_t> saved = folder_.list();
    if (!saved.empty() && saved.back() >= draft.header().steps) return false;
    CheckpointWriter writer(
        folder_, draft, request.check, nullptr, [opened = &folder]() -> const Fd& { return *opened; },
        PendingFile::unique_partial_name());
    for (const Extent& extent : draft.extents(Writers::this_one, group_.world())) {
      read(extent, [&](std::size_t at, std::string_view bytes) { writer.write(extent.entry, at, bytes); });
    }
    (void)writer.finish();
    folder_.prune(folder, request.retention);
    return true;
  }

 private:
  struct Background {
    Background(Request what, Draft how, std::atomic<int>& count)
        : request(std::move(what)), draft(std::move(how)), saving(std::in_place, count) {}

    [[nodiscard]] bool result() const {
      if (error) std::rethrow_exception(error);
      return finite;
    }

    Request request;
    Draft draft;
    std::optional<Counted> saving;
    std::vector<Extent> extents;
    bool finite = true;
    std::exception_ptr error;
    std::atomic<bool> done = false;
    std::thread thread;
  };

  [[nodiscard]] Job& job() const noexcept { return group_.executor().job(); }
  [[nodiscard]] Writers writers() const noexcept { return team_ ? Writers::all : Writers::main; }
  [[nodiscard]] bool writes() const noexcept { return team_ || group_.is_main(); }
  [[nodiscard]] bool writes(const Extent& extent) const noexcept {
    return extent.address == nullptr ? group_.is_main() : writes();
  }

  [[nodiscard]] Draft draft_of(Request& request) {
    if (team_) {
      std::vector<std::uint64_t> sizes;
      sizes.reserve(request.computed.size());
      for (const std::string& value : request.computed) sizes.push_back(value.size());
      group_.broadcast(sizes, 0, caller_);
      for (std::size_t e = 0; e < sizes.size(); ++e) request.computed[e].resize(sizes[e]);
    }
    return {std::move(request.header), contents_, std::move(request.computed)};
  }

  void open(std::optional<CheckpointWriter>& writer, const Draft& draft, const FiniteCheck& check) {
    writer.emplace(folder_, draft, check, team_.get(), [this]() -> const Fd& { return folder_.claim(); });
  }

  bool commit(CheckpointWriter& writer, const Draft& draft, const Request& request) {
    Retention retention = request.retention;
    retention.doubtful = !writer.finish() || retention.doubtful;
    if (!group_.is_main()) return true;
    if (job().failure() == nullptr) folder_.supersede_after(draft.header().steps);  // Later ones may be survivors'.
    folder_.prune(folder_.claim(), retention);
    return !retention.doubtful;
  }

  template <class Result>
  bool conclude(std::uint64_t steps, const Result& result) {
    bool finite = true;
    attempt(true, [&] { finite = result(); });
    agree();
    // A resume looks on every host. Rank 0's file is safe by now, so trouble elsewhere is only worth a warning.
    attempt(!group_.is_main() && group_.world().local_rank == 0 && job().failure() == nullptr,
            [&] { folder_.supersede_after(steps); });
    if (!error_.empty()) warn(std::exchange(error_, {}).substr(1));
    return !group_.any(!finite, caller_);
  }

  /// Gives `visit` an extent's bytes on the host, a chunk at a time, each with its place in the file's data.
  template <class Visit>
  void read(const Extent& extent, const Visit& visit) {
    for (std::size_t at = 0; at < extent.bytes; at += checkpoint_chunk) {
      const std::size_t bytes = std::min(checkpoint_chunk, extent.bytes - at);
      if (extent.address == nullptr) {
        chunk_.assign(bytes, '\0');
        copy_pieces(group_, contents_.entries()[extent.entry], at, chunk_, true);
        // Other ranks hold zeros, so the sum gathers.
        if (contents_.entries()[extent.entry].sharded) run(Operation::reduce, 0, chunk_);
        visit(extent.at + at, chunk_);
      } else if (extent.on_host || B::Device::host_memory) {
        visit(extent.at + at, {extent.address + at, bytes});
      } else {
        chunk_.resize(bytes);
        group_.executor().streams().transfer(chunk_.data(), extent.address + at, bytes, true);
        visit(extent.at + at, chunk_);
      }
    }
    chunk_ = {};
  }

  [[nodiscard]] bool is_copied(const Extent& extent) const {
    return writes(extent) && !contents_.entries()[extent.entry].save;
  }

  static bool is_large(const Extent& extent) noexcept { return extent.bytes >= OutputFile::large_run; }

  void reserve_for(const std::vector<Extent>& extents) {
    std::size_t bytes = 0;
    for (const Extent& extent : extents)
      bytes += is_copied(extent) ? extent.bytes + (is_large(extent) ? OutputFile::page : 0) : 0;
    if (bytes <= copy_.size()) return;
    copy_ = {group_.device(), 0};
    copy_ = {group_.device(), bytes};
  }

  /// Afterwards the extents name the copy, in which a large one starts as far into a page as it will in the file.
  void copy_aside(std::vector<Extent>& extents, std::size_t data_start) {
    reserve_for(extents);
    char* to = copy_.data();
    for (Extent& extent : extents) {
      if (is_copied(extent) && is_large(extent))
        to += (data_start + extent.at - reinterpret_cast<std::uintptr_t>(to)) % OutputFile::page;
      if (extent.address == nullptr) {
        read(extent, [&](std::size_t at, std::string_view bytes) {
          if (writes(extent)) bytes.copy(to + (at - extent.at), bytes.size());
        });
      } else if (is_copied(extent)) {
        extent.on_host || B::Device::host_memory ? streaming_copy(to, extent.address, extent.bytes)
                                                 : group_.stream().copy(to, extent.address, extent.bytes);
      }
      if (is_copied(extent)) extent.address = std::exchange(to, to + extent.bytes);
    }
    std::erase_if(extents, [](const Extent& extent) { return extent.address == nullptr; });
    group_.synchronize(group_.stream());
  }

  void write_in_background(Background& work) noexcept {
    try {
      std::optional<CheckpointWriter> writer;
      open(writer, work.draft, work.request.check);
      writer->write(work.extents);
      work.finite = commit(*writer, work.draft, work.request);
    } catch (...) {
      work.error = std::current_exception();
    }
    work.saving.reset();
    work.done = true;
  }

  CheckpointFolder& folder_;
  const Contents& contents_;
  std::unique_ptr<GroupContext> team_;  // Null unless each rank writes its part.
  std::string chunk_;
  PinnedBuffer<char, typename B::Device> copy_;
  std::unique_ptr<Background> background_;
};

}  // namespace accel::detail
