#include "weights.hpp"

#include <accel/detail/step/engine.hpp>

namespace test::weights {

TEST_CASE("all ranks get the weights, buffers and working copies that rank 0 reads") {
  for (const int ranks : rank_counts()) {
    in_a_folder(ranks, net_folder(), [](Group& group, const Scratch& folder) {
      Net net(group);
      const auto report = accel::load_weights(net.ddp, group.is_main() ? folder.path() : folder / "not here");
      CHECK((report.missing.empty() && report.unexpected.empty()));
      CHECK(net.values() == loaded);
      CHECK(group.to_host(net.copy)[1] == 6);
    });
  }
}

TEST_CASE("every float type is converted, over several chunks") {
  constexpr std::size_t size = 300'001;
  std::vector<double> doubles(size);
  for (std::size_t i = 0; i < size; ++i) doubles[i] = static_cast<double>(i);
  const std::string file = safetensors_of({{"p0", "F64", std::to_string(size), bytes_of(doubles)},
                                           {"p1", "F16", "2", bytes_of<std::uint16_t>({0xC100, 0x0001})},
                                           {"p2", "BF16", "1", bytes_of<std::uint16_t>({0x4049})},
                                           {"p3", "F8_E4M3", "4", "\x7E\x01\xB8\x78"},
                                           {"p4", "F8_E5M2", "3", "\x7B\x01\xBE"},
                                           {"p5", "F32", "0", ""},
                                           f32_tensor("narrow", {1.00390625F, 1.01171875F})});
  in_a_folder(2, {{"w", file}}, [&](Group& group, const Scratch& folder) {
    Model model = Model::zeros(group, {size, 2, 1, 4, 3, 0});
    DeviceBuffer<accel::bfloat16> narrow(group.device(), 2);
    Ddp ddp(group, model.parameters, {.buffers = {{"narrow", {2}, narrow.data()}}, .sharded = true});
    accel::load_weights(ddp, folder / "w");
    CHECK((model.weights(0) == Floats(doubles.begin(), doubles.end())));
    CHECK(model.weights(1) == Floats{-2.5F, 0x1p-24F});
    CHECK(model.weights(2) == Floats{3.140625F});
    CHECK(model.weights(3) == Floats{448, 0x1p-9F, -1, 256});
    CHECK(model.weights(4) == Floats{57344, 0x1p-16F, -1.5F});
    CHECK((group.to_host(narrow)[0] == 1 && group.to_host(narrow)[1] == 1.015625F));  // Ties go to even.
  });
}

TEST_CASE("rename and partial choose what is loaded, and the rest stays, even where it differs by rank") {
  const std::string file = safetensors_of({{"lm_head", "F32", "2,2", bytes_of<float>({1, 2, 3, 4})},
                                           f32_tensor("bias", {1, 2, 3}),
                                           {"a \\\"mask\\\"", "F6_E2M3", "4", "abc"}});
  const std::string log = captured_log([&] {
    in_a_folder(3, {{"w", file}}, [](Group& group, const Scratch& folder) {
      Net net(group);
      const auto own = static_cast<float>(group.rank());
      group.copy(Floats{own}, net.mean);
      const auto report =
          accel::load_weights(net.ddp, folder / "w", {renaming({{"head", "lm_head"}, {"bias", ""}}), true});
      CHECK(report.missing == Names{"mean", "count"});
      CHECK(report.unexpected == Names{"a \"mask\"", "bias"});
      CHECK(net.values() == Floats{1, 2, 3, 4, -1, -1, own, -1});
    });
  });
  CHECK(log.empty());
}

TEST_CASE("even a partial load must find something, and may not make a buffer infinite") {
  const Files files{{"other", safetensors_of({f32_tensor("pooler", {1})})},
                    {"large", safetensors_of({{"mean", "F64", "1", bytes_of<double>({1e300})}})}};
  in_a_folder(2, files, [](Group& group, const Scratch& folder) {
    Net net(group);
    const auto load = [&](const char* name) { accel::load_weights(net.ddp, folder / name, {.partial = true}); };
    check_throws<accel::UsageError>([&] { load("other"); }, {"lacks 4 tensors", "'pooler'", "`rename`."});
    check_throws<accel::UsageError>([&] { load("large"); }, {"'mean' has an infinity once it is f32"});
    CHECK(net.values() == untouched);
  });
}

TEST_CASE("tensors that are left over get a warning, and so do scales that are not applied") {
  const auto log_of = [](const std::string& file, bool partial) {
    return captured_log([&] {
      in_a_folder(2, {{"w", file}}, [&](Group& group, const Scratch& folder) {
        Net net(group);
        CHECK(accel::load_weights(net.ddp, folder / "w", {.partial = partial}).unexpected.size() == 1);
      });
    });
  };
  check_mentions(log_of(net_file_with(f32_tensor("pooler", {1})), false),
                 {"1 tensor that the model does not", "pooler"});
  check_mentions(log_of(safetensors_of({{"bias", "F8_E4M3", "2", "88"}, f32_tensor("bias_scale_inv", {2})}), true),
                 {"quantized", "'bias_scale_inv'"});
}

TEST_CASE("a file that does not fit is an error on all ranks, and changes nothing") {
  const std::string whole = safetensors_of(net_tensors());
  const std::map<std::string, std::string> cases{
      {"it has 'bias' [1, 2] F32 where the model has 'bias' [2] f32",
       net_file_with({"bias", "F32", "1,2", "12345678"})},
      {"'count' [] I32 where", net_file_with({"count", "I32", "", "1234"})},
      {"'mean' [1] I32 where", net_file_with({"mean", "I32", "1", "1234"})},
      {"'bias' has a NaN", net_file_with({"bias", "F8_E4M3", "2", "\x01\xFF"})},
      {"'bias' has an infinity once it is f32", net_file_with({"bias", "F64", "2", bytes_of<double>({1, 1e300})})},
      {"'embedding' and 'head' differ", net_file_with({"head", "F32", "2,2", bytes_of<float>({1, 2, 3, 5})})},
      {"lacks 3 tensors:\n  'embedding' [2, 2]", safetensors_of({f32_tensor("bias", {5, 6})})},
      {"cut short", whole.substr(0, whole.size() - 1)},
      {"Git LFS", "version https://git-lfs.github.com/spec/v1\n"}};
  Files files{{"good", net_file_with({"head", "F64", "2,2", bytes_of<double>({1, 2, 3, 4})})},
              {"mask", net_file_with(f32_tensor("mean", {-infinity}))}};
  std::size_t number = 0;
  for (const auto& entry : cases) files["case" + std::to_string(number++)] = entry.second;
  in_a_folder(3, files, [&](Group& group, const Scratch& folder) {
    Net net(group);
    std::size_t next = 0;
    for (const auto& entry : cases) {
      const std::string path = folder / ("case" + std::to_string(next++));
      check_throws<accel::UsageError>([&] { accel::load_weights(net.ddp, path); }, {entry.first, path});
    }
    check_throws<accel::UsageError>([&] { accel::load_weights(net.ddp, folder.path()); }, {"has neither"});
    check_throws<accel::SystemError>([&] { accel::load_weights(net.ddp, folder / "none"); }, {"none", "No such file"});
    CHECK(net.values() == untouched);
    accel::load_weights(net.ddp, folder / "mask");
    CHECK(accel::load_weights(net.ddp, folder / "good").unexpected.empty());
    CHECK(net.values() == loaded);
  });
}

TEST_CASE("weights are not loaded in mid-step, nor under names that differ by rank") {
  in_a_folder(2, net_folder(), [](Group& group, const Scratch& folder) {
    Net net(group);
    const auto load = [&] { accel::load_weights(net.ddp, folder.path()); };
    (void)net.ddp.backward_pass();
    check_throws<accel::UsageError>(load, {"load_weights() is out of turn"});
    net.ddp.finish();
    check_throws<accel::UsageError>(load, {"load_weights() is out of turn"});
    check_throws<accel::UsageError>([&] { accel::save_weights(net.ddp, folder.path()); }, {"out of turn"});
    net.ddp.discard();
    check_throws<accel::MismatchError>(
        [&] { accel::load_weights(net.ddp, folder.path(), {renaming({{"bias", group.is_main() ? "bias" : ""}})}); },
        {"the weights to load", "'bias' is 'bias'"});
  });
}

TEST_CASE("a checkpoint's weights load without its optimizer or sampler, from the newest good one of a folder") {
  const std::string log = captured_log([] {
    in_a_folder(2, {}, [](Group& group, const Scratch& folder) {
      ToyRun trained(group, {.sizes = {300, 7}});
      accel::Checkpoints checkpoints(trained.ddp, trained.optimizer, {.directory = folder.path(), .every = 1});
      std::vector<Floats> after;
      for (const auto& step : trained.sampler.steps(checkpoints.resume(trained.sampler), 3)) {
        trained.step(step);
        (void)checkpoints.after(step);
        after.push_back(trained.weights());
      }
      if (group.is_main()) {
        std::string bytes = folder.read(name_at(3));
        bytes.back() ^= 1;
        folder.write(name_at(3), bytes);
      }
      ToyRun fresh(group, {.sizes = {300, 7}});
      check_throws<accel::UsageError>([&] { accel::load_weights(fresh.ddp, folder / name_at(3)); }, {"checksum"});
      CHECK(accel::load_weights(fresh.ddp, folder / name_at(1)).unexpected.empty());
      CHECK(fresh.weights() == after[0]);
      accel::load_weights(fresh.ddp, folder.path());
      CHECK((fresh.weights() == after[1] && after[1] != after[2]));
      CHECK(folder.listing() == name_at(1) + ' ' + name_at(2) + ' ' + name_at(3));
      CHECK(fresh.ddp.engine().is_fresh());
    });
  });
  check_mentions(log, {"Falling back"});
}

TEST_CASE("frozen weights that a checkpoint leaves out are missing only until the model has their values") {
  in_a_folder(2, net_folder(), [](Group& group, const Scratch& folder) {
    Net trained(group);
    accel::load_weights(trained.ddp, folder.path());
    accel::Checkpoints checkpoints(group, {.directory = folder / "run", .frozen_weights = false});
    checkpoints.add("tuned", trained.ddp);
    (void)checkpoints.resume();
    group.copy(Floats(4, 9), trained.embedding);
    checkpoints.save();

    Net net(group);
    check_throws<accel::UsageError>([&] { accel::load_weights(net.ddp, folder / "run"); },
                                    {"'bias' [2], which was frozen and left out", "base weights first"});
    CHECK(accel::load_weights(net.ddp, folder / "run", {.partial = true}).missing == Names{"bias"});
    accel::load_weights(net.ddp, folder.path());
    const auto report = accel::load_weights(net.ddp, folder / "run");
    CHECK((report.missing.empty() && report.unexpected.empty()));
    CHECK(net.values() == Floats{9, 9, 9, 9, 5, 6, 7, 8});
  });
}

TEST_CASE("an added model's weights have its name before them, unless it is the only one") {
  in_a_folder(2, net_folder(), [](Group& group, const Scratch& folder) {
    Net actor(group);
    Net critic(group);
    accel::load_weights(critic.ddp, folder.path());
    for (const bool both : {false, true}) {
      accel::Checkpoints checkpoints(group, {.directory = folder / (both ? "both" : "one")});
      checkpoints.add("critic", critic.ddp);
      if (both) checkpoints.add("actor", actor.ddp);
      (void)checkpoints.resume();
      checkpoints.save();
    }
    const auto of = [](const char* model) {
      return accel::LoadOptions{[model](const auto& name) { return model + name; }};
    };
    Net net(group);
    check_throws<accel::UsageError>([&] { accel::load_weights(net.ddp, folder / "both"); }, {"'actor/', 'critic/'"});
    for (const auto& [path, model] : {std::pair("one", ""), {"one", "critic/"}, {"both", "critic/"}}) {
      CHECK(accel::load_weights(net.ddp, folder / path, of(model)).unexpected.empty());
      CHECK(net.values() == loaded);
      accel::load_weights(net.ddp, folder / "both", of("actor/"));
      CHECK(net.values() == untouched);
    }
    CHECK(accel::load_weights(net.ddp, folder / "one", {renaming({{"mean", ""}}), true}).unexpected == Names{"mean"});
  });
}

}  // namespace test::weights
