/// @file
/// The work of `save_weights`. Rank 0 writes, a chunk at a time, and asks the others for each chunk that is sharded.
/// Files are filled in the model's order. Within one, tensors go by the size of their elements, largest first, and then
/// by name.
#pragma once

#include <accel/detail/checkpoint/file_work.hpp>
#include <accel/detail/checkpoint/pieces.hpp>
#include <accel/detail/step/non_finite.hpp>
#include <accel/detail/weights/convert.hpp>
#include <accel/detail/weights/model_tensors.hpp>
#include <accel/detail/weights/output.hpp>
#include <accel/detail/weights/tensor_files.hpp>
#include <accel/train/weights_options.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class WeightSaver : FileWork<B> {
  using FileWork<B>::agree, FileWork<B>::attempt, FileWork<B>::run, FileWork<B>::group_;
  using Positions = std::vector<std::size_t>;

 public:
  WeightSaver(ProcessGroup<B>& group, std::vector<ModelTensor> tensors, const SaveOptions& options,
              const Caller& caller)
      : FileWork<B>(group, "saving weights", caller), tensors_(std::move(tensors)), options_(options) {}

  void save(const std::string& path) {
    group_.synchronize();
    attempt(group_.is_main(), [&] { write_files(path); });
    const auto is_sharded = [](const ModelTensor& one) { return one.memory.sharded; };
    for (bool more = std::any_of(tensors_.begin(), tensors_.end(), is_sharded); more;)
      more = collect(tensors_.size(), 0);
    agree();
  }

 private:
  /// A collective call. Gives rank 0 the chunk that it names, or returns false if it names no tensor.
  bool collect(std::size_t tensor, std::size_t at) {
    std::array request{tensor, at};
    std::string bytes(reinterpret_cast<const char*>(request.data()), sizeof request);
    run(Operation::broadcast, 0, bytes);
    std::memcpy(request.data(), bytes.data(), sizeof request);
    if (request[0] == tensors_.size()) return false;
    read_own(tensors_[request[0]].memory, request[1]);
    run(Operation::reduce, 0, chunk_);  // Other ranks hold zeros, so the sum gathers.
    return true;
  }

  void read_own(const StateTensor& memory, std::size_t at) {
    const std::size_t width = size_of(memory.header.type);
    if (memory.sharded) chunk_.clear();  // So that the other ranks' parts are zero.
    chunk_.resize(std::min(weights_chunk, element_count(memory.header) - at) * width);
    copy_pieces(group_, memory, at * width, chunk_, true);
  }

  void write_files(const std::string& path) {
    require_path(path);
    const Metadata about = metadata();
    list_headers();
    const std::vector<Positions> shards = cut(WeightOutput::is_one_file(path) ? 0 : options_.max_file_bytes);
    WeightOutput output(path, shards.size());
    std::vector<IndexEntry> index;
    std::size_t total = 0;
    for (std::size_t s = 0; s < shards.size(); ++s) {
      std::vector<TensorHeader> headers;
      for (const std::size_t t : shards[s]) {
        headers.push_back(headers_[t]);
        index.push_back({headers_[t].name, output.names()[s]});
        total += headers_[t].bytes();
      }
      const std::string text = encode_safetensors(about, headers);
      (void)SafetensorsDecoder(quote(output.names()[s])).decode(text);  // It may be past the limits for loading.
      PendingFile& file = output.next_file();
      file.write(with_length(text));
      for (const std::size_t t : shards[s]) write_tensor(t, file);
    }
    if (shards.size() > 1) output.next_file().write(encode_index(std::move(index), total));
    output.publish();
  }

  [[nodiscard]] Metadata metadata() const {
    Metadata all = options_.metadata;
    if (find_value(all, "format") == nullptr) all.emplace_back("format", "pt");
    sort_by(all, [](const auto& entry) { return std::string_view(entry.first); });
    for (std::size_t i = 0; i < all.size(); ++i) {
      const auto& [key, value] = all[i];
      require(is_utf8(key) && is_utf8(value), "the metadata ", quote(key), " is not UTF-8, which safetensors needs.");
      require(i == 0 || key != all[i - 1].first, "the metadata has ", quote(key), " twice. Give each key once.");
      require(key != "accel.header_crc32", "the metadata ", quote(key), " marks a checkpoint. Leave it out.");
    }
    return all;
  }

  void list_headers() {
    require(!options_.type || !is_integer(*options_.type), "save_weights was given an integer type. ",
            "Floats can be saved as f64, f32, f16 or bf16.");
    for (const ModelTensor& tensor : tensors_) {
      if (tensor.aliases.empty()) continue;
      saved_.push_back(static_cast<std::size_t>(&tensor - tensors_.data()));
      const ModelTensor::Alias& alias = tensor.aliases[0];
      require(is_utf8(alias.name) && alias.name != "__metadata__", "safetensors cannot call a tensor ",
              quote(alias.name), ". Let `rename` give it another name, in UTF-8.");
      headers_.push_back(tensor.header(alias));
      if (!is_integer(tensor.type())) headers_.back().type = options_.type.value_or(tensor.type());
    }
    const Positions order = order_by(headers_.size(), [this](std::size_t t) { return name_of(t); });
    for (std::size_t i = 1; i < order.size(); ++i) {
      require(name_of(order[i]) != name_of(order[i - 1]), quote(tensors_[saved_[order[i - 1]]].aliases[0].own_name),
              " and ", quote(tensors_[saved_[order[i]]].aliases[0].own_name), " would both be saved as ",
              quote(name_of(order[i])), ". Let `rename` give each its own name.");
    }
  }

  [[nodiscard]] std::string_view name_of(std::size_t tensor) const noexcept { return headers_[tensor].name; }

  [[nodiscard]] std::vector<Positions> cut(std::size_t limit) const {
    std::vector<Positions> shards(1);
    for (std::size_t t = 0, bytes = 0; t < headers_.size(); bytes += headers_[t++].bytes()) {
      if (limit > 0 && bytes > 0 && bytes + headers_[t].bytes() > limit) {
        shards.emplace_back();
        bytes = 0;
      }
      shards.back().push_back(t);
    }
    for (Positions& shard : shards)
      sort_by(shard, [this](std::size_t t) { return std::pair(8 - headers_[t].file_width(), name_of(t)); });
    return shards;
  }

  void write_tensor(std::size_t t, PendingFile& file) {
    const ModelTensor& tensor = tensors_[saved_[t]];
    const DataType from = tensor.type();
    const DataType to = headers_[t].type;
    for (std::size_t at = 0; at < tensor.size(); at += weights_chunk) {
      tensor.memory.sharded ? (void)collect(saved_[t], at) : read_own(tensor.memory, at);
      const std::string& bytes = converter_.convert(chunk_, stored_types[static_cast<std::size_t>(from)], to);
      if (tensor.is_buffer ? overflowed(chunk_, from, bytes, to) : non_finite_in(bytes, to) != 0) {
        throw UsageError(cat(quote(tensor.aliases[0].own_name),
                             !tensor.is_buffer && non_finite_in(chunk_, from) != 0
                                 ? " has a NaN or an infinity"
                                 : cat(" has a value that is too large for ", accel::name_of(to)),
                             ", so the weights were not saved, and earlier files stay."));
      }
      file.write(bytes);
    }
  }

  std::vector<ModelTensor> tensors_;
  const SaveOptions& options_;
  Positions saved_;                    // The tensors that have a name.
  std::vector<TensorHeader> headers_;  // Of those.
  std::string chunk_;
  Converter<> converter_;
};

}  // namespace accel::detail
