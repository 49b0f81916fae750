#include "weights.hpp"

namespace test::weights {

TEST_CASE("saved weights are the same bytes on any rank count, with tied ones once and each aligned") {
  std::string expected = safetensors_of(net_tensors(), R"({"format":"pt"})");
  const std::size_t data = expected.size() - 36;
  std::string header = expected.substr(8, data - 8);
  header.resize((header.size() + 7) / 8 * 8, ' ');
  expected = safetensors_with_header(header, expected.substr(data));
  for (const int ranks : rank_counts()) {
    in_a_folder(ranks, net_folder(), [&](Group& group, const Scratch& folder) {
      Net net(group);
      accel::load_weights(net.ddp, folder.path());
      accel::save_weights(net.ddp, folder / "new/deep");
      accel::save_weights(net.ddp, folder / "other/w.safetensors", {.max_file_bytes = 1});
      CHECK(folder.read("new/deep/model.safetensors") == expected);
      CHECK(folder.read("other/w.safetensors") == expected);
    });
  }
}

TEST_CASE("a save takes other names, a type for the floats, and metadata") {
  in_a_folder(2, net_folder(), [](Group& group, const Scratch& folder) {
    Net net(group);
    accel::load_weights(net.ddp, folder.path());
    accel::save_weights(net.ddp, folder.path(),
                        {.rename = renaming({{"embedding", ""}, {"bias", "b"}, {"mean", ""}}),
                         .type = accel::DataType::bf16,
                         .metadata = {{"note", "\"\n"}, {"format", "np"}}});
    const accel::Safetensors file(folder.path());
    CHECK(file.names() == Names{"b", "count", "head"});
    CHECK(file.bytes("b") == bytes_of<std::uint16_t>({0x40A0, 0x40C0}));
    CHECK(file.bytes("count") == bytes_of<std::int64_t>({8}));
    CHECK((file.metadata("note") == "\"\n" && file.metadata("format") == "np"));
  });
}

TEST_CASE("a sharded run's weights come back from shards, and each save removes the form before it") {
  in_a_folder(3, {{"config.json", "{}"}}, [](Group& group, const Scratch& folder) {
    const Indices sizes{300'001, 1, 0, 300, 100};
    ToyRun run(group, {.ddp = {.sharded = true}, .sizes = sizes, .global_batch = 3});
    for (const auto& step : run.sampler.steps(0, 2)) run.step(step);
    const auto save = [&](std::size_t limit) {
      group.barrier();
      accel::save_weights(run.ddp, folder.path(), {.max_file_bytes = limit});
      ToyRun fresh(group, {.sizes = sizes, .global_batch = 3});
      accel::load_weights(fresh.ddp, folder.path());
      CHECK((fresh.weights() == run.weights()));
      return folder.listing();
    };
    const std::string two =
        "config.json model-00001-of-00002.safetensors model-00002-of-00002.safetensors model.safetensors.index.json";
    CHECK(save(0) == "config.json model.safetensors");
    check_mentions(save(1204),
                   {"config.json model-00001-of-00003.safetensors", "00003.safetensors model.safetensors.index"});
    CHECK(save(1604) == two);
    CHECK(save(1604) == two);
    check_mentions(folder.read("model.safetensors.index.json"), {"\"total_size\": 1201608"});
    CHECK(save(1'201'608) == "config.json model.safetensors");
  });
}

TEST_CASE("a save that fails tells all ranks, and keeps the earlier files") {
  Files files = net_folder();
  files["checkpoint.partial.sagemaker-ignore"] = "a checkpoint that is being written";
  in_a_folder(3, files, [](Group& group, const Scratch& folder) {
    Net net(group);
    accel::load_weights(net.ddp, folder.path());
    accel::save_weights(net.ddp, folder.path(), {.max_file_bytes = 16});
    const std::string before = folder.listing();
    const auto refused = [&](const accel::SaveOptions& options, std::string_view why) {
      check_throws<accel::UsageError>([&] { accel::save_weights(net.ddp, folder.path(), options); }, {why});
    };
    refused({.rename = renaming({{"mean", "bias"}})}, "'bias' and 'mean' would both be saved as 'bias'");
    refused({.rename = renaming({{"mean", "__metadata__"}})}, "cannot call a tensor");
    refused({.rename = renaming({{"mean", "\xFF"}})}, "UTF-8");
    refused({.type = accel::DataType::i32}, "integer type");
    refused({.metadata = {{"a", "1"}, {"a", "2"}}}, "'a' twice");
    refused({.metadata = {{"a", "\xFF"}}}, "UTF-8");
    refused({.metadata = {{"accel.header_crc32", "0"}}}, "marks a checkpoint");
    group.copy(Floats{70000}, net.mean);
    refused({.type = accel::DataType::f16}, "'mean' has a value that is too large for f16");
    group.copy(Floats{-70000}, net.mean);
    group.copy(Floats(4, 9), net.embedding);
    group.copy(Floats{1, 70000}, net.bias);
    refused({.type = accel::DataType::f16, .max_file_bytes = 8}, "'bias' has a value that is too large for f16");
    group.copy(Floats{1, not_a_number}, net.bias);
    refused({.max_file_bytes = 16}, "'bias' has a NaN");
    check_throws<accel::SystemError>([&] { accel::save_weights(net.ddp, folder / "model.safetensors.index.json/in"); },
                                     {"saving weights to", "Not a directory"});
    CHECK(folder.listing() == before);
    check_mentions(before, {"checkpoint.partial"});
    accel::load_weights(net.ddp, folder.path());
    CHECK(net.values() == loaded);
  });
}

}  // namespace test::weights
