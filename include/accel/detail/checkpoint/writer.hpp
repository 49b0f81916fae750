/// @file
/// Writes a rank's bytes of a checkpoint into their places in the file, and gives the file its name once it is whole.
/// Several ranks may write one file, as their checksums can be combined. They then meet twice, over the control
/// channel, so any thread can do the work.
#pragma once

#include <accel/detail/checkpoint/draft.hpp>
#include <accel/detail/checkpoint/folder.hpp>
#include <accel/detail/checkpoint/output_file.hpp>
#include <accel/detail/control/group_context.hpp>
#include <accel/detail/step/non_finite.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace accel::detail {

/// Says whether a checkpoint with such values is surely usable, or throws if it must not be kept.
using FiniteCheck = std::function<bool(const NonFiniteKinds&)>;

class CheckpointWriter {
 public:
  /// With `team`, a collective call on a group that has no other use, whose rank 0 has `opened`. Otherwise this rank
  /// has. No error is thrown before `finish`, so that a rank always makes its collective calls.
  CheckpointWriter(const CheckpointFolder& folder, const Draft& draft, FiniteCheck check, GroupContext* team,
                   const std::function<const Fd&()>& opened, std::string partial = PendingFile::partial_name)
      : folder_(folder),
        draft_(draft),
        check_(std::move(check)),
        team_(team),
        doing_(cat("saving ", quote(folder.path_of(draft.header().steps)))),
        kinds_(draft.entries().size(), '\0') {
    attempt([&] {
      if (!leads()) return;
      if (team != nullptr) partial = PendingFile::unique_partial_name();
      const int fd = file_.emplace(opened(), doing_, partial, team != nullptr).fd();
      output_.emplace(fd, doing_).reserve(draft.data_start() + draft.data_bytes());
    });
    if (team == nullptr) return;
    partial = meet(output_ && !error_ ? partial : "")[0];
    attempt([&] {
      if (!leads() && !partial.empty()) shared_ = folder.open_for_writing(partial, doing_);
      if (shared_) output_.emplace(shared_.get(), doing_);
      if (output_) output_->mark_as_shared(team->world().rank);
    });
  }

  /// `at` counts from the start of the data.
  void write(std::size_t entry, std::size_t at, std::string_view bytes) {
    inspect(entry, at, bytes);
    attempt([&] {
      if (output_) output_->write(draft_.data_start() + at, bytes);
    });
  }

  /// For extents in host memory, which other threads write while this one sums them.
  void write(const std::vector<Extent>& extents) {
    std::vector<OutputFile::Run> runs;
    runs.reserve(extents.size());
    for (const Extent& extent : extents)
      runs.push_back({draft_.data_start() + extent.at, {extent.address, extent.bytes}});
    attempt([&] {
      if (!output_) return;
      output_->write_all(runs, [&] {
        for (const Extent& extent : extents) inspect(extent.entry, extent.at, {extent.address, extent.bytes});
      });
    });
  }

  /// Only the rank that has `opened` throws the writers' errors, and returns what the check says.
  bool finish() {
    end_run(0);
    NonFiniteKinds kinds{kinds_};
    if (team_ != nullptr) kinds = combine_with_team();
    if (!leads()) return true;
    if (error_) std::rethrow_exception(error_);
    const bool finite = !check_ || check_(kinds);
    Header header = draft_.header();
    header.data_crc = crc_;
    output_.value().write(0, with_length(encode_header(header)));
    file_.value().publish(std::string(base_name(folder_.path_of(header.steps))));
    return finite;
  }

 private:
  [[nodiscard]] bool leads() const noexcept { return team_ == nullptr || team_->world().rank == 0; }

  template <class Work>
  void attempt(const Work& work) {
    try {
      if (!error_) work();
    } catch (const Error& error) {
      error_ = std::current_exception();
      message_ = error.message();
    } catch (const std::system_error& error) {
      message_ = cat(doing_, " failed: no thread could be started (", error.code().message(), ')');
      error_ = std::make_exception_ptr(SystemError(message_));
    }
  }

  void inspect(std::size_t entry, std::size_t at, std::string_view bytes) {
    constexpr std::size_t in_cache = std::size_t{1} << 18U;
    const StateTensor& tensor = draft_.entries()[entry];
    if (at != end_of_run_) end_run(at);
    end_of_run_ += bytes.size();
    for (; !bytes.empty() && !error_; bytes.remove_prefix(std::min(in_cache, bytes.size()))) {
      run_crc_.add(bytes.substr(0, in_cache));
      if (!check_ || is_integer(tensor.header.type) || tensor.save) continue;
      const unsigned kinds = non_finite_in(bytes.substr(0, in_cache), tensor.header.type);
      kinds_[entry] = static_cast<char>(static_cast<unsigned>(kinds_[entry]) | kinds);
    }
  }

  void end_run(std::size_t next) {
    crc_ ^= Crc32::followed_by(run_crc_.value(), draft_.data_bytes() - end_of_run_);
    run_crc_.reset();
    end_of_run_ = next;
  }

  /// A slow disk is no dead rank.
  std::vector<std::string> meet(std::string_view mine) {
    return team_->all_gather_text(mine, Call{.no_timeout = true, .purpose = "the parts of a checkpoint"});
  }

  NonFiniteKinds combine_with_team() {
    attempt([&] {
      if (shared_) sync_to_disk(shared_, doing_);
    });
    if (shared_) output_.reset();
    shared_ = {};  // On NFS, what was written is visible to other hosts once the file is closed.
    kinds_.erase(kinds_.find_last_not_of('\0') + 1);
    NonFiniteKinds kinds;
    const std::uint32_t own = crc_;
    for (const std::string& text : meet(Message(MessageType::text, crc_, kinds_, message_).bytes())) {
      Message report = Message::parse(text);
      const auto rank = static_cast<int>(kinds.size());
      crc_ ^= static_cast<std::uint32_t>(report.number());
      kinds.push_back(report.text());
      const std::string failure = report.text();
      if (failure.empty() || error_) continue;
      error_ = std::make_exception_ptr(SystemError(
          cat(failure, ", in the part of ", team_->name_ranks({rank}), " (on ", team_->host(rank).name, ").")));
    }
    crc_ ^= own;
    return kinds;
  }

  const CheckpointFolder& folder_;
  const Draft& draft_;
  FiniteCheck check_;  // Empty if the values have been looked at already.
  GroupContext* team_;
  std::string doing_;
  std::optional<PendingFile> file_;
  Fd shared_;  // Rank 0's file, on another rank.
  std::optional<OutputFile> output_;
  std::size_t end_of_run_ = 0;  // A run is bytes that were written one after another.
  Crc32 run_crc_;
  std::uint32_t crc_ = 0;  // What the earlier runs add to the file's checksum.
  std::string kinds_;
  std::exception_ptr error_;
  std::string message_;
};

}  // namespace accel::detail
