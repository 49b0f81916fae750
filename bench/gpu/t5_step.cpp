/// @file
/// Times training steps of the t5 example's model in bf16, with random weights and tokens, so that it needs no
/// download. usage: t5_step CONFIG.json LENGTH STEPS BATCH...

#include <accel/ddp.hpp>

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <string>
#include <vector>

#include "data/files.hpp"
#include "devices.hpp"
#include "model/group_storage.hpp"
#include "t5/architecture.hpp"

namespace seq2seq::t5 {
namespace {

/// Each side has `length` tokens with its end mark, so that a peer has nothing to pad.
Pairs random_pairs(std::size_t count, std::size_t length, const Config& config) {
  Pairs pairs;
  for (std::size_t sample = 0; sample < count; ++sample) {
    const accel::KeyedRandom random({.sample = sample});
    Tokens tokens(2 * length - 1);
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = static_cast<int>(random.bits(i) % static_cast<unsigned>(config.vocabulary));
    }
    pairs.sources.push_back(std::span(tokens).first(length));
    pairs.targets.push_back(std::span(tokens).subspan(length));
  }
  return pairs;
}

/// Over `steps` steps, after as many that are not timed.
double tokens_a_second(accel::ProcessGroup<accel::Nccl>& group, const Config& config, std::size_t length,
                       std::size_t steps, std::size_t samples) {
  const Pairs pairs = random_pairs(samples, length, config);
  GroupStorage storage(group);
  const auto operations = make_operations(group.device(), group.stream(), accel::DataType::bf16);
  Model model(
      *operations, storage, architecture_of(config, static_cast<int>(length)),
      {.precision = accel::DataType::bf16, .dropout = config.dropout, .max_rows = static_cast<int>(samples * length)});
  const accel::DistributedSampler sampler(group, {.size = samples, .global_batch = samples});
  accel::DataParallel ddp(group, model.parameters(), {.clip_norm = 1.0});
  accel::AdamW optimizer(ddp, {.lr = 3e-4, .weight_decay = 0});
  const auto seconds_for = [&](std::size_t first) {
    const auto start = std::chrono::steady_clock::now();
    for (const auto& step : sampler.steps(first, first + steps)) {
      for (const auto& batch : step) {
        auto pass = ddp.backward_pass(batch);
        model.forward(pairs, batch.indices(), step.epoch());
        model.backward(pass);
      }
      ddp.step(optimizer);
    }
    group.synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  seconds_for(0);
  const double seconds = seconds_for(steps);
  if (ddp.status().updates + 1 != 2 * steps) throw_overflow(accel::DataType::bf16);
  return static_cast<double>(2 * length * samples * steps) / seconds;
}

}  // namespace
}  // namespace seq2seq::t5

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 4) return std::fputs("usage: t5_step CONFIG.json LENGTH STEPS BATCH...\n", stderr), 2;
  return accel::launch<accel::Nccl>(argc, argv, [&](auto& group) {
    const auto config = seq2seq::t5::parse_config(words[0], seq2seq::read_file(words[0], 1, group.size()));
    for (std::size_t i = 3; i < words.size(); ++i) {
      const double speed =
          seq2seq::t5::tokens_a_second(group, config, std::stoul(words[1]), std::stoul(words[2]), std::stoul(words[i]));
      if (group.is_main()) std::printf("batch %s: %.0f tokens/s\n", words[i].c_str(), speed);
    }
  });
}
