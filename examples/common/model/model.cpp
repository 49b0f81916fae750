#include "model/model.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

namespace seq2seq {
namespace {

constexpr std::size_t most_rows = std::size_t{1} << 20U;

int count_of(const auto& items) { return static_cast<int>(items.size()); }

void require_room(const char* what, int needed, int room) {
  if (needed <= room) return;
  throw std::length_error("the batch needs " + std::to_string(needed) + " " + what + ", and the model was built for " +
                          std::to_string(room) + ".");
}

int cached_rows(const ModelOptions& options) {
  const double rows = static_cast<double>(options.max_generated) * options.search.beams * options.search.max_new_tokens;
  if (rows <= 1 << 26) return static_cast<int>(rows);
  throw std::length_error("generating would keep more than 2^26 tokens at once. Lower --eval-batch or --beams.");
}

}  // namespace

int rows_needed(const Sequences& sequences, std::size_t batch) {
  std::vector<std::size_t> lengths(sequences.size());
  for (std::size_t i = 0; i < lengths.size(); ++i) lengths[i] = sequences[i].size() + 1;
  const auto last = lengths.begin() + static_cast<std::ptrdiff_t>(std::min(batch, lengths.size()));
  std::nth_element(lengths.begin(), last, lengths.end(), std::greater{});
  const std::size_t rows = std::accumulate(lengths.begin(), last, std::size_t{0});
  if (rows <= most_rows) return static_cast<int>(rows);
  throw std::length_error("a batch of " + std::to_string(batch) + " can hold " + std::to_string(rows) +
                          " tokens, and the limit is " + std::to_string(most_rows) +
                          ". Lower --micro-batch or --eval-batch.");
}

void throw_overflow(accel::DataType precision) {
  throw std::overflow_error(
      precision == accel::DataType::f16
          ? "the forward pass overflows in fp16, whose largest number is 65,504, and no loss "
            "scale can mend that. Use --precision bf16, or fp32 on a GPU that has no bf16."
          : "the forward pass gives values that are not finite. Start again with a lower --learning-rate.");
}

Model::Model(Operations& operations, Storage& storage, const Architecture& architecture, const ModelOptions& options)
    : options_(options),
      tokens_(architecture.tokens),
      inner_dropout_(architecture.inner_dropout),
      weights_(storage, options.pretrained ? std::nullopt : std::optional(options.seed), options.in_units),
      parts_{operations,
             storage,
             weights_,
             arena_,
             architecture.shape,
             options.precision,
             std::max({options.max_rows, options.max_generated * options.search.beams, 1}),
             cached_rows(options)},
      network_(architecture.build(parts_)),
      scratch_(parts_),
      logits_(parts_.activation(network_.head.outputs())),
      loss_{storage.allocate_array<float>(parts_.max_rows), storage.allocate_array<float>(1)},
      source_{{}, storage.allocate_array<Row>(parts_.max_rows)},
      target_{{}, storage.allocate_array<Row>(parts_.max_rows)},
      newest_row_(static_cast<std::size_t>(std::max(network_.encoder.vocabulary(), network_.decoder.vocabulary())), -1),
      zero_(storage.allocate_array<float>(1)),
      cached_(storage.allocate_array<int>(parts_.max_cached_rows)),
      choices_(
          storage.allocate_array<Choice>(options.max_generated * options.search.beams * options.search.choices())) {
  arena_.allocate(storage);
  for (Side* side : {&source_, &target_}) side->host.reserve(static_cast<std::size_t>(parts_.max_rows));
}

void Model::clear_rows() {
  source_.host.clear();
  target_.host.clear();
}

void Model::append_source(std::size_t sample, std::span<const int> source, Range target) {
  const Range own{count_of(source_.host), count_of(source)};
  for (const int token : source) {
    source_.host.push_back({sample, token, count_of(source_.host) - own.first, 0, own, target});
  }
}

void Model::append_pair(std::size_t sample, std::span<const int> source, std::span<const int> target) {
  const Range own{count_of(target_.host), count_of(target) + 1}, other{count_of(source_.host), count_of(source)};
  append_source(sample, source, own);
  for (std::size_t at = 0; at <= target.size(); ++at) {
    const int token = at == 0 ? tokens_.start : target[at - 1], label = at == target.size() ? tokens_.end : target[at];
    target_.host.push_back({sample, token, static_cast<int>(at), label, own, other});
  }
}

void Model::upload(Side& side, Flow& flow) {
  flow.rows = side.device;
  flow.count = count_of(side.host);
  flow.longest = std::ranges::max(side.host, {}, [](const Row& row) { return row.own.count; }).own.count;
  require_room("rows", flow.count, parts_.max_rows);
  require_room("positions", flow.longest, parts_.shape.positions);
  for (Row& row : side.host) {
    const auto number = static_cast<int>(&row - side.host.data());
    const int before = std::exchange(newest_row_.at(static_cast<std::size_t>(row.token)), number);
    row.first_of_token = before < 0;
    if (before >= 0) side.host[static_cast<std::size_t>(before)].next_of_token = number;
  }
  for (const Row& row : side.host) newest_row_[static_cast<std::size_t>(row.token)] = -1;
  parts_.storage.upload(side.device, side.host.data(), side.host.size() * sizeof(Row));
}

Flow Model::encode(float dropout, std::uint64_t epoch) {
  Flow flow{.dropout = dropout, .inner_dropout = inner_dropout_ ? dropout : 0, .key = {options_.seed, epoch}};
  upload(source_, flow);
  flow.source_rows = flow.rows;
  flow.longest_source = flow.longest;
  arena_.rewind();
  flow.memory = network_.encoder.forward(flow);
  return flow;
}

void Model::decode(Flow flow) {
  upload(target_, flow);
  const Matrix output = network_.decoder.forward(flow);
  network_.head.forward(logits_.take(flow.count), output);
}

void Model::backward(const float* loss_scale, const Gradients& gradients) {
  parts_.operations.cross_entropy(logits_.matrix(), target_.device, loss_scale, loss_);
  network_.head.backward({scratch_.normed}, logits_.matrix(), network_.decoder.output(), gradients);
  network_.decoder.backward(scratch_.normed, scratch_, gradients);
  network_.encoder.backward(scratch_.memory, scratch_, gradients);
}

std::vector<double> Model::losses(const Pairs& pairs, std::span<const std::size_t> indices) {
  const auto fits = [&](std::size_t sample) {
    return count_of(source_.host) + count_of(pairs.sources[sample]) <= parts_.max_rows &&
           count_of(target_.host) + count_of(pairs.targets[sample]) < parts_.max_rows;
  };
  std::vector<double> sums;
  for (auto next = indices.begin(); next != indices.end();) {
    for (clear_rows(); next != indices.end() && (source_.host.empty() || fits(*next)); ++next) {
      append_pair(*next, pairs.sources[*next], pairs.targets[*next]);
    }
    decode(encode(0, 0));
    parts_.operations.cross_entropy(logits_.matrix(), target_.device, zero_, loss_);
    std::vector<float> of_row(target_.host.size());
    parts_.storage.download(of_row.data(), loss_.of_row, of_row.size() * sizeof(float));
    for (std::size_t r = 0; r < of_row.size(); ++r) {
      if (!std::isfinite(of_row[r])) throw_overflow(options_.precision);
      if (target_.host[r].position == 0) sums.push_back(0);
      sums.back() += static_cast<double>(of_row[r]);
    }
  }
  return sums;
}

}  // namespace seq2seq
