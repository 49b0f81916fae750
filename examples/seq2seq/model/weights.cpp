#include "model/weights.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>

namespace seq2seq {
namespace {

constexpr std::uint64_t before_training = ~std::uint64_t{0};  // An epoch that no dropout mask uses.

float draw(const accel::KeyedRandom& random, std::size_t index, bool normal) {
  if (!normal) return 2 * random.uniform(index) - 1;
  const float radius = std::sqrt(-2 * std::log(1 - random.uniform(2 * index)));  // Box-Muller
  return radius * std::cos(2 * std::numbers::pi_v<float> * random.uniform(2 * index + 1));
}

template <class T>
void upload_rounded(Storage& storage, void* to, std::span<const float> values) {
  const std::vector<T> rounded(values.begin(), values.end());
  storage.upload(to, rounded.data(), rounded.size() * sizeof(T));
}

std::string describe(const std::vector<std::size_t>& shape) {
  std::string text;
  for (const std::size_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

}  // namespace

Weight Weights::add_vector(std::string name, int size, Initial initial) {
  auto* master = storage_.allocate_array<float>(size);
  const Weight weight{entries_.size(), master, {master, 1, size, size}};
  return add({std::move(name), {static_cast<std::size_t>(size)}, weight}, initial);
}

Weight Weights::add_matrix(std::string name, int rows, int columns, Initial initial, accel::DataType working_type) {
  auto* master = storage_.allocate_array<float>(rows * columns);
  void* working = master;
  if (working_type != accel::DataType::f32) working = storage_.allocate_array<std::uint16_t>(rows * columns);
  const Weight weight{entries_.size(), master, {{working, working_type}, rows, columns, columns}};
  return add({std::move(name), {static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)}, weight}, initial);
}

Weight Weights::add(Entry entry, Initial initial) {
  const accel::KeyedRandom random({.seed = seed_, .epoch = before_training, .site = entry.weight.index});
  std::vector<float> values(entry.weight.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = initial.centre + initial.spread * draw(random, i, initial.normal);
  }
  set(entry.weight, values);
  return entries_.emplace_back(std::move(entry)).weight;
}

void Weights::set(const Weight& weight, std::span<const float> values) {
  storage_.upload(weight.master, values.data(), values.size_bytes());
  const accel::AnyPointer working = weight.working.data;
  if (working.type == accel::DataType::f16) upload_rounded<accel::half>(storage_, working.address, values);
  if (working.type == accel::DataType::bf16) upload_rounded<accel::bfloat16>(storage_, working.address, values);
}

std::vector<accel::Parameter> Weights::parameters() const {
  std::vector<accel::Parameter> parameters;
  parameters.reserve(entries_.size());
  for (const auto& [name, shape, weight] : entries_) {
    const bool copied = weight.working.data.address != weight.master;
    parameters.push_back({.name = name,
                          .shape = shape,
                          .data = weight.master,
                          .working_copy = copied ? weight.working.data : accel::AnyPointer()});
  }
  return parameters;
}

std::vector<Tensor> Weights::download() const {
  std::vector<Tensor> tensors;
  for (const Entry& entry : entries_) {
    std::vector<float> values(entry.weight.size());
    storage_.download(values.data(), entry.weight.master, values.size() * sizeof(float));
    tensors.push_back({entry.name, entry.shape, std::move(values)});
  }
  return tensors;
}

void Weights::upload(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) {
    if (std::ranges::find(entries_, tensor.name, &Entry::name) != entries_.end()) continue;
    throw std::runtime_error("the saved model has a tensor `" + tensor.name + "`, which this model lacks.");
  }
  for (const Entry& entry : entries_) {
    const auto saved = std::ranges::find(tensors, entry.name, &Tensor::name);
    if (saved == tensors.end()) throw std::runtime_error("the saved model lacks the tensor `" + entry.name + "`.");
    if (saved->shape != entry.shape) {
      throw std::runtime_error("`" + entry.name + "` is " + describe(saved->shape) + " in the saved model, and " +
                               describe(entry.shape) + " here. Was it trained on other data?");
    }
    set(entry.weight, saved->values);
  }
}

}  // namespace seq2seq
