#include "model/weights.hpp"

#include <cmath>
#include <numbers>
#include <span>
#include <utility>

namespace seq2seq {
namespace {

constexpr std::uint64_t before_training = ~std::uint64_t{0};  // An epoch that no dropout mask uses.

float draw(const accel::KeyedRandom& random, std::size_t index, bool normal) {
  if (!normal) return 2 * random.uniform(index) - 1;
  const float radius = std::sqrt(-2 * std::log(1 - random.uniform(2 * index)));  // Box-Muller
  return radius * std::cos(2 * std::numbers::pi_v<float> * random.uniform(2 * index + 1));
}

}  // namespace

float* Weight::floats() const {
  const accel::Parameter& parameter = all->parameters()[index];
  if (parameter.data) return static_cast<float*>(parameter.data.address);
  return static_cast<float*>(const_cast<void*>(all->held(index, accel::DataType::f32)));
}

Matrix Weight::working() const {
  const accel::Parameter& parameter = all->parameters()[index];
  accel::AnyPointer data = parameter.working_copy ? parameter.working_copy : parameter.data;
  if (const auto type = parameter.working_type) data = {const_cast<void*>(all->held(index, *type)), *type};
  return {data, rows, columns, columns};
}

void Weights::begin_unit(std::string name) {
  in_unit_ = in_units_;
  if (in_unit_) units_.push_back({std::move(name), {}});
}

std::optional<std::size_t> Weights::end_unit() {
  return std::exchange(in_unit_, false) ? std::optional(units_.size() - 1) : std::nullopt;
}

Weight Weights::add_vector(std::string name, int size, Initial initial) {
  const Weight weight = add_matrix(std::move(name), 1, size, initial, accel::DataType::f32);
  parameters_.back().shape = {static_cast<std::size_t>(size)};
  return weight;
}

Weight Weights::add_matrix(std::string name, int rows, int columns, Initial initial, accel::DataType working_type) {
  const Weight weight{this, parameters_.size(), rows, columns};
  accel::Parameter& parameter = parameters_.emplace_back(
      accel::Parameter{std::move(name), {static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)}});
  const accel::KeyedRandom random({.seed = seed_.value_or(0), .epoch = before_training, .site = weight.index});
  const auto draw_from = [=](std::size_t offset, std::span<float> values) {
    for (float& value : values) value = initial.centre + initial.spread * draw(random, offset++, initial.normal);
  };
  if (in_unit_) {
    units_.back().parameters.push_back(weight.index);
    parameter.working_type = working_type;
    if (seed_) parameter.initial = draw_from;
    return weight;
  }
  parameter.data = storage_.allocate_array<float>(rows * columns);
  if (working_type != accel::DataType::f32) {
    parameter.working_copy = {storage_.allocate_array<std::uint16_t>(rows * columns), working_type};
  }
  if (!seed_) return weight;
  std::vector<float> values(static_cast<std::size_t>(rows * columns));
  draw_from(0, values);
  storage_.upload(parameter.data.address, values.data(), values.size() * sizeof(float));
  return weight;
}

}  // namespace seq2seq
