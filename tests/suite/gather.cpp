#include "suite.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

namespace test::gather {

using Tokens = std::vector<std::int32_t>;

/// Lengths from 0 to 9, with token 0 among them.
Tokens tokens_of(std::size_t sample) {
  const accel::KeyedRandom random({.sample = sample});
  Tokens tokens(random.bits(0) % 10);
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<std::int32_t>(random.bits(i + 1) % 4);
  return tokens;
}

std::vector<Tokens> tokens_of(const std::vector<std::size_t>& samples) {
  std::vector<Tokens> all;
  all.reserve(samples.size());
  for (const std::size_t sample : samples) all.push_back(tokens_of(sample));
  return all;
}

std::vector<std::size_t> first_samples(std::size_t count) {
  std::vector<std::size_t> samples(count);
  std::iota(samples.begin(), samples.end(), 0);
  return samples;
}

TEST_CASE("gather_for_eval returns each sample once, in data-set order, per epoch or per batch") {
  on_every_rank_count([](Group& group) {
    const accel::KeyedRandom random({.seed = size_of(group)});
    for (std::size_t trial = 0; trial < 8; ++trial) {
      const std::size_t size = trial < 2 ? trial : random.bits(2 * trial) % 40;
      const std::size_t batch = 1 + random.bits(2 * trial + 1) % 9;
      INFO(size, " samples in batches of ", batch);
      const auto shard = accel::eval_shard(group, size, batch);
      const auto expected = tokens_of(first_samples(size));
      CHECK(accel::gather_for_eval(group, shard, shard.indices()) == first_samples(size));
      CHECK(accel::gather_for_eval(group, shard, tokens_of(shard.indices())) == expected);

      std::vector<Tokens> by_batch;
      for (const auto& part : shard.batches()) {
        const auto indices = part.indices();
        if (!indices.empty()) CHECK((indices[0] % batch == 0 && indices.size() == std::min(batch, size - indices[0])));
        for (auto& tokens : accel::gather_for_eval(group, part, tokens_of(indices))) by_batch.push_back(tokens);
      }
      CHECK(by_batch == expected);
    }
  });
}

TEST_CASE("a score does not change with the rank count") {
  for (const int ranks : {1, 3, 4}) {
    run_ranks(ranks, [](Group& group) {
      const auto shard = accel::eval_shard(group, 10);
      std::vector<std::uint8_t> right;
      for (const std::size_t sample : shard.indices()) right.push_back(sample < 2 ? 1 : 0);
      const auto all = accel::gather_for_eval(group, shard, right);
      CHECK(std::accumulate(all.begin(), all.end(), 0.0) / static_cast<double>(all.size()) == 0.2);
    });
  }
}

TEST_CASE("sequences come back unchanged with their ids, from empty ranks too, and repeats are dropped") {
  run_ranks(3, [](Group& group) {
    const std::vector<std::vector<std::size_t>> ids{{9, 2, 5}, {4, 9}, {}};
    const std::vector<std::vector<Tokens>> outputs{{Tokens(3), {}, Tokens(17, 1)}, {Tokens(5), Tokens(1, 7)}, {}};
    const auto all = accel::gather_for_eval(group, ids[rank_of(group)], outputs[rank_of(group)]);
    CHECK(all.indices == std::vector<std::size_t>{2, 4, 5, 9});
    CHECK(all.outputs == std::vector<Tokens>{{}, Tokens(5), Tokens(17, 1), Tokens(3)});
  });
}

TEST_CASE("strings gather to one rank, with empty ones and any bytes") {
  const std::vector<std::string> texts{"", "naïve", std::string("a\0b", 3), "", "tab\tand\nline"};
  on_every_rank_count([&](Group& group) {
    const auto shard = accel::eval_shard(group, texts.size());
    std::vector<std::string> mine;
    for (const std::size_t sample : shard.indices()) mine.push_back(texts[sample]);
    const auto all = accel::gather_for_eval(group, shard, mine, {.root = group.size() - 1});
    CHECK(all == (group.rank() == group.size() - 1 ? texts : std::vector<std::string>()));
  });
}

TEST_CASE("outputs gather from device buffers: values, rows, and packed or strided sequences") {
  on_every_rank_count([](Group& group) {
    constexpr std::size_t stride = 10;
    const auto shard = accel::eval_shard(group, 7, 2);
    Tokens lengths;
    Tokens packed;
    Tokens strided;
    for (Tokens& tokens : tokens_of(shard.indices())) {
      lengths.push_back(static_cast<std::int32_t>(tokens.size()));
      packed.insert(packed.end(), tokens.begin(), tokens.end());
      tokens.resize(stride, -1);
      strided.insert(strided.end(), tokens.begin(), tokens.end());
    }
    const auto device_lengths = to_device(group, lengths);
    const auto device_strided = to_device(group, strided);
    auto expected = tokens_of(first_samples(7));
    CHECK(accel::gather_for_eval(group, shard, device_lengths)[5] == expected[5].size());
    CHECK(accel::gather_for_eval(group, shard, accel::Sequences{to_device(group, packed), device_lengths}) == expected);
    CHECK(accel::gather_for_eval(group, shard, accel::Sequences{device_strided, lengths, stride}) == expected);
    for (Tokens& tokens : expected) tokens.resize(stride, -1);
    CHECK(accel::gather_for_eval(group, shard, accel::Rows{device_strided, stride}) == expected);
  });
}

TEST_CASE("gather_for_eval refuses outputs or shards that do not fit") {
  run_ranks(2, [](Group& group) {
    const auto shard = accel::eval_shard(group, 4);
    const auto gather = [&](const accel::EvalShard& part, const auto& outputs) {
      return [&] { (void)accel::gather_for_eval(group, part, outputs); };
    };
    check_throws<accel::UsageError>(gather(shard, Tokens(3)), {"3 outputs for 2 samples", "gather.cpp:"});
    check_throws<accel::UsageError>(gather(shard, accel::Rows{Tokens(5), 2}), {"5 values", "rows of 2"});
    check_throws<accel::UsageError>(gather(shard, accel::Sequences{Tokens(5), Tokens{2, -1}}), {"length -1"});
    check_throws<accel::UsageError>(gather({1 - group.rank(), 2, 4}, Tokens(2)), {"another rank's shard"});
    check_throws<accel::MismatchError>(gather(accel::eval_shard(group, 4 + rank_of(group)), Tokens(2)),
                                       {"rank 0: samples 0 to 4", "rank 1: samples 0 to 5"});
  });
}

TEST_CASE("a metric is divided once, and counts past 2^24 exactly") {
  run_ranks(2, [](Group& group) {
    accel::Metric loss;
    for (int sample = 0; sample < 3 + group.rank(); ++sample) loss.add(1.0);
    CHECK(loss.over(group).mean() == 1.0);
    const accel::Metric tokens{.sum = 16'777'217.0 + group.rank(), .count = 16'777'217 + group.rank()};
    CHECK(tokens.over(group).count == 33'554'435);
    CHECK(tokens.over(group).mean() == 1.0);
    CHECK_FALSE(accel::detail::is_finite(accel::Metric{}.over(group).mean()));
  });
}

TEST_CASE("ranks that disagree on the sampler's options are told which") {
  run_ranks(3, [](Group& group) {
    const accel::SamplerOptions options{.size = 10, .global_batch = 4, .seed = group.rank() == 2 ? 8U : 7U};
    check_throws<accel::MismatchError>([&] { accel::DistributedSampler(group, options); },
                                       {"rank 0: seed = 7", "rank 2: seed = 8", "gather.cpp:"});
  });
}

}  // namespace test::gather
