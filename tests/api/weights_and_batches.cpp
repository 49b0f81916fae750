// Uses the names for weights, token budgets and uploads as a released program may have. Add to this file, and never
// change what is in it.
#include <accel/ddp.hpp>

#include <doctest/doctest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "../support/scratch.hpp"

TEST_CASE("weights in and out") {
  const test::Scratch scratch;
  const std::string pretrained = scratch / "pretrained";
  const std::string out = scratch / "out";
  accel::launch_threads<accel::Shm>(2, [&](accel::ProcessGroup<accel::Shm>& group) {
    std::array<float, 6> weights{};
    accel::DataParallel ddp(group, {{"embedding", {2, 2}, weights.data()}, {"head", {2}, &weights[4]}});
    accel::SaveOptions saving{.rename = [](const std::string& name) { return "encoder." + name; },
                              .type = accel::DataType::f16,
                              .max_file_bytes = 8,
                              .metadata = {{"note", "kept"}}};
    accel::save_weights(ddp, pretrained, saving);

    const auto in_file = [](const std::string& name) { return name == "head" ? "" : "encoder." + name; };
    const accel::LoadReport report = accel::load_weights(ddp, pretrained, {.rename = in_file, .partial = true});
    CHECK((report.missing.empty() && report.unexpected == std::vector<std::string>{"encoder.head"}));

    accel::save_weights(ddp, out, {.type = accel::DataType::bf16});
    accel::save_weights(ddp, out);
    accel::load_weights(ddp, out);
    accel::load_weights(ddp, out, accel::LoadOptions{});
  });

  const accel::Safetensors file(pretrained);
  const std::size_t vocabulary = file.shape("encoder.embedding").value()[0];
  CHECK((vocabulary == 2 && file.names().size() == 2 && file.bytes("encoder.head").size() == 4));
  CHECK(file.metadata("note") == std::optional<std::string>("kept"));
}

TEST_CASE("batches by tokens, and their upload") {
  const std::vector<std::vector<std::int32_t>> sentences(100, std::vector<std::int32_t>(90, 1));
  accel::launch_threads<accel::Shm>(2, [&](accel::ProcessGroup<accel::Shm>& group) {
    accel::TokenBudget budget{.step = 8192, .pass = 2048};
    for (const auto& sentence : sentences) budget.lengths.push_back(sentence.size());
    const accel::DistributedSampler sampler(group, {.seed = 1}, budget);
    CHECK((sampler.steps_per_epoch() == 2 && sampler.step(0).global_tokens() == 4500));
    CHECK(accel::DistributedSampler(0, 1, {.size = 100, .global_batch = 4}, {budget.lengths}).step(0).size() == 1);

    accel::Buffer<std::int32_t, accel::Cpu> on_device(group.device(), budget.pass);
    accel::Uploader uploader(group);
    std::vector<std::int32_t> tokens;
    for (const auto& batch : sampler.step(0)) {
      tokens.clear();
      for (const std::size_t i : batch.indices()) tokens.insert(tokens.end(), sentences[i].begin(), sentences[i].end());
      uploader.copy(tokens, on_device);
    }
    accel::Uploader<accel::Shm> larger(group, std::size_t{64} << 20U);
    larger.copy(tokens, on_device.device_span());
    CHECK(group.to_host(on_device)[0] == 1);
  });
}
