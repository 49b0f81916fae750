// What only the test double can show.

#include <doctest/doctest.h>

#include <array>

#include "cuda/operations.hpp"
#include "cuda_double.hpp"
#include "error_of.hpp"
#include "model/group_storage.hpp"
#include "program.hpp"
#include "small_task.hpp"

namespace seq2seq::test {
namespace {

/// Adds all gradients into one place, and looks at nothing.
struct BlindPass {
  [[nodiscard]] const float* loss_scale() const { return scale; }
  [[nodiscard]] float* grad(std::size_t /*index*/) const { return gradients; }
  [[noreturn]] static accel::UnitScope use(std::size_t /*unit*/) { throw std::logic_error("it has no units."); }
  void ready(std::size_t /*index*/) {}
  void loss(const float* /*sum*/) {}
  void count(std::size_t /*tokens*/) {}

  float *scale, *gradients;
};

TEST_CASE("a pass on the GPU allocates nothing and waits for nothing") {
  accel::launch_threads<accel::Nccl>(1, [](auto& group) {
    GroupStorage storage(group);
    const auto operations = make_operations(group.device(), group.stream(), accel::DataType::f16);
    for (const Family family : families) {
      Model model(*operations, storage, small_architecture(family), small_options(accel::DataType::f16));
      BlindPass pass{storage.template allocate_array<float>(1), storage.template allocate_array<float>(3 * 64 * 64)};
      group.synchronize();

      cuda_double::reset_counters();
      model.forward(small_pairs(), std::array<std::size_t, 1>{3}, 0);
      model.backward(pass);
      const cuda_double::Counters counters = cuda_double::counters();
      CHECK(counters.gemms > 0);
      CHECK(counters.allocations == 0);
      CHECK(counters.host_waits == 0);
      group.synchronize();
    }
  });
}

TEST_CASE("a column sum of a usual batch is one launch, with about a block for each multiprocessor of an H100") {
  accel::launch_threads<accel::Nccl>(1, [](auto& group) {
    const auto operations = make_operations(group.device(), group.stream(), accel::DataType::f32);
    accel::Buffer<float, accel::Cuda> terms(group.device(), std::size_t{2048} * 128), sums(group.device(), 128);
    cuda_double::reset_counters();
    operations->move_column_sums(sums.data(), {terms.data(), 2048, 128, 128});
    CHECK(cuda_double::counters().kernels == 1);
    CHECK(cuda_double::counters().blocks == 128);
    group.synchronize();
  });
}

TEST_CASE("one program trains on GPUs where there are some, and says so where it falls to the CPU") {
  Folder folder;
  folder.write("words", number_dictionary(20));
  const std::string command = " seq2seq --data words --max-steps 1 --global-batch 2 ";
  folder.must_run("CUDA_DOUBLE_GPUS=2 CUDA_DOUBLE_SEAL=1" + command + "--out gpu");
  CHECK(has(folder.output, "backend nccl"));
  folder.must_run("CUDA_DOUBLE_DRIVER=0" + command + "--out cpu");
  CHECK(has(folder.output, "backend shm (nccl: "));

  const auto gpu = folder.json("gpu/metrics.json");
  CHECK(gpu.at("world_size") == 2);
  CHECK(gpu.at("test_words") > 0);
  CHECK(gpu.at("final_loss").get<double>() ==
        doctest::Approx(folder.json("cpu/metrics.json").at("final_loss").get<double>()));
  CHECK(folder.read("gpu/predictions.tsv") == folder.read("cpu/predictions.tsv"));

  CHECK(folder.run("CUDA_DOUBLE_GPUS=1 CUDA_DOUBLE_CAPABILITY=70" + command + "--precision bf16") > 0);
  CHECK(has(folder.output, "Use fp16"));
}

TEST_CASE("text gathered from 8 GPUs is the text that one generates, with the same scores") {
  Folder folder;
  const auto pairs = [](int count) {
    std::string text;
    for (int number = 0; number < count; ++number)
      text += "n" + std::to_string(number) + "\t" + std::to_string(number) + "é\n";
    return text;
  };
  folder.write("all", pairs(600));
  folder.must_run(on(1, "--data all --epochs 3 --global-batch 16 --out trained"));
  folder.write("some", pairs(200));
  const std::string command = " seq2seq --data some --init trained/model.safetensors --eval-only --eval-batch 2 --out ";
  folder.must_run("CUDA_DOUBLE_GPUS=8" + command + "eight");
  folder.must_run("CUDA_DOUBLE_GPUS=1" + command + "one");

  const std::string table = folder.read("eight/predictions.tsv");
  CHECK(table == folder.read("one/predictions.tsv"));
  const auto eight = folder.json("eight/metrics.json"), one = folder.json("one/metrics.json");
  CHECK(eight.at("world_size") == 8);
  CHECK(eight.at("cer") == one.at("cer"));
  CHECK(eight.at("wer") == one.at("wer"));
  CHECK(eight.at("cer") < 0.2);  // So each text is beside its own source.

  const Dataset data(parse_corpus("some", folder.read("some")));
  const Pieces rows = split(table, "\n");
  REQUIRE(rows.size() == data.test.size());
  CHECK(rows.size() > 16);  // Every rank has a batch, and some have two.
  CHECK(rows.size() < 31);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const Pieces fields = split(rows[i], "\t");
    CHECK(fields.size() == 2);
    CHECK(fields.at(0) == data.test[i].source);
  }
}

}  // namespace
}  // namespace seq2seq::test
