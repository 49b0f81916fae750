/// @file
/// The collective part of `load_weights`. One rank reads: rank 0, or the one that has the newest good checkpoint of a
/// folder. Parameters go to rank 0's device a chunk at a time, and from there to the others at the backend's speed.
/// Sharded ones go to all ranks a chunk at a time, and each keeps its part.
#pragma once

#include <accel/detail/checkpoint/archive.hpp>
#include <accel/detail/checkpoint/file_work.hpp>
#include <accel/detail/checkpoint/pieces.hpp>
#include <accel/detail/weights/match.hpp>
#include <accel/train/weights_options.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class WeightLoader : FileWork<B> {
  using FileWork<B>::agree, FileWork<B>::attempt, FileWork<B>::run, FileWork<B>::share;
  using FileWork<B>::caller_, FileWork<B>::error_, FileWork<B>::group_;

 public:
  WeightLoader(DataParallel<B>& ddp, std::vector<ModelTensor> tensors, const Caller& caller)
      : FileWork<B>(ddp.group(), "loading weights", caller), ddp_(ddp), tensors_(std::move(tensors)) {}

  LoadReport load(const std::string& path, bool partial) {
    std::optional<WeightSource> source = open(path);
    group_.synchronize();
    const std::vector<std::int64_t> sums = sharded_checksums(source);
    const auto checksum = [&](std::size_t t) {
      return tensors_[t].memory.sharded ? sums[t] : checksum_of(group_, tensors_[t].memory, caller_);
    };
    std::string fates;  // By tensor.
    std::string left_over = "[";
    attempt(source.has_value(), [&] {
      match_.emplace(std::move(*source), tensors_, partial, checksum);
      for (std::size_t t = 0; t < tensors_.size(); ++t)
        fates += match_->has(t) ? loaded : match_->is_missing(t) ? missing : kept;
      for (const std::string& name : match_->left_over())
        left_over += cat(left_over == "[" ? "" : ",", json_string(name));
    });
    agree();
    fates = share(fates, reader_);
    left_over = share(left_over + ']', reader_);

    LoadReport report;
    for (Json& name : parse_json(left_over, "the report", {.bytes = left_over.size()}).items)
      report.unexpected.push_back(std::move(name.text));
    for (std::size_t t = 0; t < tensors_.size(); ++t) {
      if (fates[t] == loaded) copy(t);
      if (fates[t] == missing) report.missing.push_back(tensors_[t].aliases[0].own_name);
    }
    if (!error_.empty())
      error_ += "\nThe file changed or failed after it was checked, so the weights are now incomplete.";
    std::string nothing;
    run(Operation::barrier, 0, nothing);
    ddp_.spread_weights(caller_.where);
    group_.synchronize();
    agree();
    return report;
  }

 private:
  enum Fate : char { loaded, kept, missing };

  /// Only the reader gets one.
  std::optional<WeightSource> open(const std::string& path) {
    std::optional<WeightSource> source;
    attempt(group_.is_main(), [&] {
      if (const auto file = find_weights(path)) source.emplace(WeightSource::open(*file));
    });
    agree();
    if (group_.any(source.has_value(), caller_)) return source;
    const CheckpointFolder folder(path);
    auto found = Archive<B>(group_, folder, caller_).find();
    if (found) reader_ = found->holder;
    attempt(group_.rank() == reader_, [&] {
      if (!found) refuse_path(path);
      source.emplace(std::move(*found->reader));
    });
    agree();
    return source;
  }

  /// By tensor, for the sharded ones that a checkpoint leaves out: the reader cannot find those alone.
  std::vector<std::int64_t> sharded_checksums(const std::optional<WeightSource>& source) {
    std::string wanted;
    attempt(source.has_value(), [&] {
      for (const ModelTensor& tensor : tensors_) {
        const auto is_left_out = [&](const ModelTensor::Alias& one) {
          return source->checksum_of(one.name).has_value();
        };
        wanted +=
            tensor.memory.sharded && std::any_of(tensor.aliases.begin(), tensor.aliases.end(), is_left_out) ? 'y' : 'n';
      }
    });
    agree();
    wanted = share(wanted, reader_);
    std::vector<std::int64_t> sums(wanted.size());
    for (std::size_t t = 0; t < sums.size(); ++t) {
      if (wanted[t] == 'y') sums[t] = checksum_of(group_, tensors_[t].memory, caller_);
    }
    return sums;
  }

  void copy(std::size_t t) {
    const ModelTensor& tensor = tensors_[t];
    const std::size_t width = size_of(tensor.type());
    // Buffers may differ by rank, so those that are not loaded must not be sent along.
    const bool is_sent = tensor.is_buffer || tensor.memory.sharded || reader_ != 0;
    if (!is_sent && !group_.is_main()) return;
    for (std::size_t at = 0; at < tensor.size(); at += weights_chunk) {
      std::string* bytes = nullptr;
      attempt(match_.has_value(), [&] { bytes = &match_->read(t, at); });
      if (bytes == nullptr) {
        if (!is_sent) return;
        received_.resize(std::min(weights_chunk, tensor.size() - at) * width);
        bytes = &received_;
      }
      if (is_sent) run(Operation::broadcast, reader_, *bytes);
      copy_pieces(group_, tensor.memory, at * width, *bytes, false);
    }
  }

  DataParallel<B>& ddp_;
  std::vector<ModelTensor> tensors_;
  int reader_ = 0;
  std::optional<WeightMatch<>> match_;  // The reader's.
  std::string received_;
};

}  // namespace accel::detail
