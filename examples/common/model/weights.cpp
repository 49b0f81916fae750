#include "model/weights.hpp"

#include <cmath>
#include <numbers>

namespace seq2seq {
namespace {

constexpr std::uint64_t before_training = ~std::uint64_t{0};  // An epoch that no dropout mask uses.

float draw(const accel::KeyedRandom& random, std::size_t index, bool normal) {
  if (!normal) return 2 * random.uniform(index) - 1;
  const float radius = std::sqrt(-2 * std::log(1 - random.uniform(2 * index)));  // Box-Muller
  return radius * std::cos(2 * std::numbers::pi_v<float> * random.uniform(2 * index + 1));
}

}  // namespace

Weight Weights::add_vector(std::string name, int size, Initial initial) {
  const Weight weight = add_matrix(std::move(name), 1, size, initial, accel::DataType::f32);
  parameters_.back().shape = {static_cast<std::size_t>(size)};
  return weight;
}

Weight Weights::add_matrix(std::string name, int rows, int columns, Initial initial, accel::DataType working_type) {
  auto* master = storage_.allocate_array<float>(rows * columns);
  accel::AnyPointer copy;
  if (working_type != accel::DataType::f32) {
    copy = {storage_.allocate_array<std::uint16_t>(rows * columns), working_type};
  }
  const Weight weight{parameters_.size(), master, {copy ? copy : master, rows, columns, columns}};
  parameters_.push_back({.name = std::move(name),
                         .shape = {static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)},
                         .data = master,
                         .working_copy = copy});
  if (!seed_) return weight;

  const accel::KeyedRandom random({.seed = *seed_, .epoch = before_training, .site = weight.index});
  std::vector<float> values(static_cast<std::size_t>(rows * columns));
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = initial.centre + initial.spread * draw(random, i, initial.normal);
  }
  storage_.upload(master, values.data(), values.size() * sizeof(float));
  return weight;
}

}  // namespace seq2seq
