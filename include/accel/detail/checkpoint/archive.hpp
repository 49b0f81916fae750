/// @file
/// Brings a checkpoint from a folder to the ranks, in bounded chunks. Whichever host has the newest good file reads it,
/// so hosts need no shared file system. One rank's error is thrown on all of them.
#pragma once

#include <accel/detail/checkpoint/contents.hpp>
#include <accel/detail/checkpoint/file_work.hpp>
#include <accel/detail/checkpoint/folder.hpp>
#include <accel/detail/checkpoint/pieces.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace accel::detail {

template <Backend B>
class Archive : FileWork<B> {
  using FileWork<B>::agree, FileWork<B>::attempt, FileWork<B>::run, FileWork<B>::share;
  using FileWork<B>::caller_, FileWork<B>::group_;

 public:
  /// The newest good checkpoint, which one rank has open.
  struct Found {
    std::string file;  ///< Its quoted path.
    Header header;
    int holder;
    std::optional<CheckpointReader> reader;
    std::vector<std::uint64_t> damaged;  ///< Newer ones on this host.
  };

  Archive(ProcessGroup<B>& group, const CheckpointFolder& folder, const Caller& caller)
      : FileWork<B>(group, "a checkpoint", caller), folder_(folder) {}

  /// Nothing if no host has a checkpoint. Throws if there are some and none is good.
  [[nodiscard]] std::optional<Found> find() {
    std::vector<std::uint64_t> mine;
    attempt(group_.world().local_rank == 0, [&] { mine = folder_.list(); });
    agree();
    Found found{};
    std::string damage;
    while (const auto holder = holder_of_newest(mine)) {
      found.holder = *holder;
      std::string finding;
      attempt(group_.rank() == *holder, [&] { finding = examine(mine, found); });
      agree();
      finding = share(finding, *holder);
      if (finding.empty()) {
        found.file = share(found.file, *holder);
        found.header =
            HeaderDecoder(found.file).decode(share(found.reader ? found.reader->header_text() : "", *holder));
        if (group_.is_main() && !damage.empty()) warn(damage, "Falling back to ", found.file, '.');
        return found;
      }
      if (damage.find(finding) == std::string::npos) damage += finding + ". ";  // Hosts may share the folder.
    }
    require(damage.empty(), "no checkpoint is good. ", damage,
            "Restore one, or move them away to start again. Nothing was changed.");
    return std::nullopt;
  }

  void load(Found& found, const Contents& contents) {
    const auto entries = contents.match(found.header, found.file);
    std::string chunk;
    for (std::size_t t = 0; t < entries.size(); ++t) {
      const std::size_t bytes = found.header.tensors[t].bytes();
      std::string whole;
      for (std::size_t at = 0; at < bytes; at += checkpoint_chunk) {
        chunk.resize(std::min(checkpoint_chunk, bytes - at));
        if (found.reader) found.reader->read(chunk);
        run(Operation::broadcast, found.holder, chunk);
        entries[t]->load ? (void)whole.append(chunk) : copy_pieces(group_, *entries[t], at, chunk, false);
      }
      if (entries[t]->load) entries[t]->load(found.header.tensors[t], whole);
    }
    for (const std::uint64_t steps : found.damaged) (void)folder_.set_aside(steps, ".damaged");
  }

 private:
  std::optional<int> holder_of_newest(const std::vector<std::uint64_t>& mine) {
    std::vector<std::array<std::uint64_t, 2>> newest(static_cast<std::size_t>(group_.size()));
    const std::array<std::uint64_t, 2> offer{mine.empty() ? 0U : 1U, mine.empty() ? 0 : mine.back()};
    group_.all_gather(std::span(&offer, 1), newest, caller_);
    const auto best = std::max_element(newest.begin(), newest.end());
    return (*best)[0] == 0 ? std::nullopt : std::optional(static_cast<int>(best - newest.begin()));
  }

  /// Opens this host's newest, or says how it is damaged.
  std::string examine(std::vector<std::uint64_t>& mine, Found& found) const {
    const std::uint64_t steps = mine.back();
    mine.pop_back();
    found.file = quote(folder_.path_of(steps));
    try {
      found.reader = folder_.read(steps);
    } catch (const DamagedFile& error) {
      found.damaged.push_back(steps);
      return std::string(error.message());
    }
    const std::uint64_t inside = found.reader->header().steps;
    require(inside == steps, found.file, " was saved after ", counted(inside, "step"), ". Call it ",
            quote(base_name(folder_.path_of(inside))), " again.");
    return {};
  }

  const CheckpointFolder& folder_;
};

}  // namespace accel::detail
