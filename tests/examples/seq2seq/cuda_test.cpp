// Linked twice: with the test double, and with the real libraries.

#include <doctest/doctest.h>

#include "backends/nccl/runner.hpp"
#include "cuda/operations.hpp"
#include "lone_model.hpp"
#include "short_run.hpp"

#include <accel/detail/step/upload.hpp>

namespace seq2seq::test {
namespace {

using accel::DataType;

/// Over several steps, CUDA finds the CPU's losses and gradients. Then it generates and gathers the right text.
void compare_with_cpu(Family family, DataType precision, double tolerance) {
  const std::size_t steps = family == Family::plain ? 3 : 2;
  const ShortRun cpu = short_run<accel::Shm>(family, 2, steps, precision);
  const ShortRun gpu =
      short_run<accel::Nccl>(family, std::min(::test::visible_gpus(), 2), steps, precision, learnt_weights(family));
  for (std::size_t step = 0; step < steps; ++step) {
    CAPTURE(step);
    CHECK(std::abs(gpu.losses.at(step) / cpu.losses.at(step) - 1) < tolerance / 10);
    const Outcome found{.gradients = gpu.gradients.at(step)}, expected{.gradients = cpu.gradients.at(step)};
    CHECK(relative_error(found.flat(), expected.flat()) < tolerance);
    for (std::size_t tensor = 0; tensor < expected.gradients.size(); ++tensor) {
      CAPTURE(tensor);  // In a batch this small, one ReLU that rounds the other way shows in its layer.
      CHECK(relative_error(found.gradients.at(tensor), expected.gradients[tensor]) < 5 * tolerance);
    }
  }
  const Pairs pairs = small_pairs();
  REQUIRE(gpu.generated.size() == pairs.size());
  for (std::size_t i = 0; i < pairs.size(); ++i) CHECK(std::ranges::equal(gpu.generated[i], pairs.targets[i]));
}

void compare_with_cpu(DataType precision, double tolerance) {
  for (const Family family : families) {
    CAPTURE(family);
    // It has so few hidden units that one ReLU, rounded the other way, moves all of its gradient by a twentieth.
    const bool sensitive = family == Family::t5 && precision != DataType::f32;
    compare_with_cpu(family, precision, sensitive ? 0.15 : tolerance);
  }
}

// The terms are small whole numbers, so any order of summation is exact.
TEST_CASE("column sums count every row once, however many blocks share the rows") {
  accel::launch_threads<accel::Nccl>(1, [](auto& group) {
    const auto operations = make_operations(group.device(), group.stream(), DataType::f32);
    for (const auto& [count, columns] : {std::pair{1U, 3U}, {65U, 33U}, {1100U, 40U}}) {
      CAPTURE(count);
      std::vector<Row> rows(count);
      std::vector<float> terms(std::size_t{count} * columns), expected(std::size_t{3} * columns);
      for (std::size_t i = 0; i < terms.size(); ++i) {
        const std::size_t token = i / columns % 3 / 2;
        rows[i / columns].token = static_cast<int>(token);
        const std::size_t row = i / columns, next = row + (token == 1 ? 3 : row % 3 + 1);
        rows[row].first_of_token = row == 2 * token;
        rows[row].next_of_token = next < count ? static_cast<int>(next) : -1;
        terms[i] = static_cast<float>(i % 11);
        for (const std::size_t table_row : {token, std::size_t{2}})
          expected[table_row * columns + i % columns] += 2 * terms[i];
      }
      auto device_rows = accel::detail::upload(group, rows);
      auto d_out = accel::detail::upload(group, terms);
      accel::Buffer<float, accel::Cuda> sums(group.device(), expected.size());
      const auto width = static_cast<int>(columns);
      for (int pass = 0; pass < 2; ++pass) {
        operations->embed_backward({d_out.data(), static_cast<int>(count), width, width}, device_rows.data(),
                                   {sums.data(), sums.data() + 2 * columns, 1});
      }
      CHECK(group.to_host(sums) == expected);
    }
  });
}

TEST_CASE("CUDA chooses the tokens that the CPU chooses, also among equals") {
  const auto choices_on = []<class Backend>(std::type_identity<Backend>) {
    std::vector<Choice> found;
    accel::launch_threads<Backend>(1, [&](auto& group) {
      std::vector<float> values(std::size_t{3} * 101);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * 7 % 23) - 30;
      auto logits = accel::detail::upload(group, values);
      accel::Buffer<Choice, typename Backend::Device> choices(group.device(), std::size_t{3} * 10);
      make_operations(group.device(), group.stream(), DataType::f32)
          ->choose(choices.data(), 10, {logits.data(), 3, 101, 101}, 4);
      found = group.to_host(choices);
    });
    return found;
  };
  const auto cpu = choices_on(std::type_identity<accel::Shm>{}), gpu = choices_on(std::type_identity<accel::Nccl>{});
  CHECK(cpu.at(0).token == 13);
  for (std::size_t i = 0; i < cpu.size(); ++i) {
    CHECK(gpu.at(i).token == cpu[i].token);
    CHECK(gpu.at(i).log_probability == doctest::Approx(cpu[i].log_probability));
  }
}

TEST_CASE("each model on CUDA matches the CPU in fp32") { compare_with_cpu(DataType::f32, 1e-5); }

// In 16 bits the GPU rounds a product before it adds the bias, and the CPU only after.
TEST_CASE("each model on CUDA matches the CPU in fp16") { compare_with_cpu(DataType::f16, 0.01); }

TEST_CASE("each model on CUDA matches the CPU in bf16") {
  if (accel::Cuda(0).properties().major < 8) ::test::skip_rest("because this GPU has no bf16");
  compare_with_cpu(DataType::bf16, 0.06);
}

}  // namespace
}  // namespace seq2seq::test
