#include "model/model.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>

namespace seq2seq {
namespace {

/// Looking whether every sequence has ended makes the host wait for the device, so it is not done at each position.
constexpr int positions_between_looks = 4;

int count_of(const auto& items) { return static_cast<int>(items.size()); }

void append_source(std::vector<Row>& rows, std::size_t sample, std::span<const int> source, Range target) {
  const Range own{count_of(rows), count_of(source)};
  for (const int token : source) rows.push_back({sample, token, count_of(rows) - own.first, 0, own, target});
}

void require_room(const char* what, int needed, int room) {
  if (needed <= room) return;
  throw std::length_error("the batch needs " + std::to_string(needed) + " " + what + ", and the model was built for " +
                          std::to_string(room) + ".");
}

}  // namespace

int rows_needed(const Sequences& sequences, std::size_t batch) {
  constexpr std::size_t max_rows = std::size_t{1} << 20U;  // Keeps every element's index within an int.
  std::vector<std::size_t> lengths(sequences.size());
  for (std::size_t i = 0; i < lengths.size(); ++i) lengths[i] = sequences[i].size() + 1;
  const auto last = lengths.begin() + static_cast<std::ptrdiff_t>(std::min(batch, lengths.size()));
  std::nth_element(lengths.begin(), last, lengths.end(), std::greater{});
  const std::size_t rows = std::accumulate(lengths.begin(), last, std::size_t{0});
  if (rows <= max_rows) return static_cast<int>(rows);
  throw std::length_error("a batch of " + std::to_string(batch) + " can hold " + std::to_string(rows) +
                          " tokens, and the limit is " + std::to_string(max_rows) +
                          ". Lower --micro-batch or --eval-batch.");
}

Model::Model(Operations& operations, Storage& storage, const ModelOptions& options)
    : options_(options),
      weights_(storage, options.seed),
      parts_{operations,
             storage,
             weights_,
             options.shape,
             options.precision,
             std::max({options.max_rows, options.max_generated, 1}),
             options.max_generated * options.shape.positions},
      positions_(add_embedding(parts_, "position.weight", options.shape.positions)),
      encoder_(parts_, Side::encoder, positions_),
      decoder_(parts_, Side::decoder, positions_),
      head_(parts_, "head.", options.shape.width, options.shape.target_tokens, by_fan_in(options.shape.width),
            by_fan_in(options.shape.width)),
      scratch_(parts_),
      logits_(parts_.activation(options.shape.target_tokens)),
      loss_{storage.allocate_array<float>(parts_.max_rows), storage.allocate_array<float>(1)},
      source_rows_(storage.allocate_array<Row>(parts_.max_rows)),
      target_rows_(storage.allocate_array<Row>(parts_.max_rows)),
      chosen_(storage.allocate_array<int>(parts_.max_cached_rows)) {
  host_source_.reserve(static_cast<std::size_t>(parts_.max_rows));
  host_target_.reserve(static_cast<std::size_t>(parts_.max_rows));
}

void Model::clear_rows() {
  host_source_.clear();
  host_target_.clear();
}

void Model::append_pair(std::size_t sample, std::span<const int> source, std::span<const int> target) {
  const Range own{count_of(host_target_), count_of(target) + 1}, other{count_of(host_source_), count_of(source)};
  append_source(host_source_, sample, source, own);
  for (std::size_t at = 0; at <= target.size(); ++at) {
    const int token = at == 0 ? start_token : target[at - 1], label = at == target.size() ? end_token : target[at];
    host_target_.push_back({sample, token, static_cast<int>(at), label, own, other});
  }
}

Flow Model::encode(float dropout, std::uint64_t epoch) {
  for (const auto& [host, device] : {std::pair{&host_source_, source_rows_}, {&host_target_, target_rows_}}) {
    require_room("rows", count_of(*host), parts_.max_rows);
    for (const Row& row : *host) require_room("positions", row.own.count, options_.shape.positions);
    parts_.storage.upload(device, host->data(), host->size() * sizeof(Row));
  }
  Flow flow{.rows = source_rows_, .source_rows = source_rows_, .dropout = dropout, .key = {options_.seed, epoch}};
  flow.memory = encoder_.forward(flow, count_of(host_source_));
  flow.rows = target_rows_;
  return flow;
}

void Model::decode(const Flow& flow) {
  logits_.rows = count_of(host_target_);
  head_.forward(logits_, decoder_.forward(flow, logits_.rows));
}

void Model::backward(const float* loss_scale, const Gradients& gradients) {
  parts_.operations.cross_entropy(logits_, target_rows_, loss_scale, loss_);
  head_.backward(scratch_.normed.top(logits_.rows), Write::replace, logits_, decoder_.output(), gradients);
  decoder_.backward(scratch_.normed, scratch_, gradients);
  encoder_.backward(scratch_.memory, scratch_, gradients);
  gradients.ready(positions_.index);
}

std::vector<Tokens> Model::generate(const Sequences& sources, std::span<const std::size_t> indices) {
  require_room("sequences", count_of(indices), options_.max_generated);
  if (indices.empty()) return {};
  const int positions = options_.shape.positions;
  clear_rows();
  for (const std::size_t sample : indices) {
    const Range own{count_of(host_target_) * positions, positions};
    host_target_.push_back({sample, start_token, 0, 0, own, {count_of(host_source_), count_of(sources[sample])}});
    append_source(host_source_, sample, sources[sample], own);
  }

  Flow flow = encode(0, 0);
  Tokens chosen(indices.size() * static_cast<std::size_t>(positions));
  std::vector<Tokens> results;
  for (int length = 1;; ++length) {
    flow.generating_at = length - 1;
    decode(flow);
    parts_.operations.choose_next(logits_, target_rows_, chosen_);
    const bool full = length + 1 >= positions;
    if (!full && length % positions_between_looks != 0) continue;

    parts_.storage.download(chosen.data(), chosen_, chosen.size() * sizeof(int));
    results.clear();
    for (const Row& row : host_target_) {
      const auto first = chosen.begin() + row.own.first;
      results.emplace_back(first, std::find(first, first + length, end_token));
    }
    if (full || std::ranges::all_of(results, [&](const Tokens& each) { return count_of(each) < length; }))
      return results;
  }
}

}  // namespace seq2seq
