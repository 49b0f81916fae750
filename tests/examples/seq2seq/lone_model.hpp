/// @file
/// The small model on the CPU, with no group.
#pragma once

#include <cstring>
#include <deque>
#include <vector>

#include "cpu/operations.hpp"
#include "recording_pass.hpp"
#include "small_task.hpp"

namespace seq2seq::test {

using Indices = std::vector<std::size_t>;

/// Exact sizes from the heap, so that AddressSanitizer sees every overrun.
class HeapStorage final : public Storage {
 public:
  void* allocate(std::size_t bytes) override { return blocks_.emplace_back(bytes).data(); }
  void upload(void* to, const void* from, std::size_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override { std::memcpy(to, from, bytes); }

 private:
  std::deque<std::vector<std::byte>> blocks_;
};

struct LoneModel {
  explicit LoneModel(Family family = Family::plain, const ModelOptions& options = small_options())
      : LoneModel(small_architecture(family), options) {}
  explicit LoneModel(const Architecture& architecture, const ModelOptions& options = small_options())
      : model(*operations, storage, architecture, options) {
    set_weights(model, storage, weights_of(model, storage));
  }

  Outcome run(const Indices& indices = {0, 1, 2, 3, 4}, float scale = 1, std::uint64_t epoch = 0) {
    HeapStorage gradients;
    RecordingPass pass(gradients, model, scale);
    model.forward(pairs, indices, epoch);
    model.backward(pass);
    return pass.outcome();
  }

  Pairs pairs = small_pairs();
  accel::Cpu::Stream stream = accel::Cpu().make_stream();
  std::unique_ptr<Operations> operations = make_operations(accel::Cpu(), stream, accel::DataType::f32);
  HeapStorage storage;
  Model model;
};

/// Weights that know the small pairs by heart, so that rounding cannot change what they generate.
inline Tensors learnt_weights(Family family, int steps = 150) {
  LoneModel lone(family);
  for (int step = 0; step < steps; ++step) {
    const Outcome outcome = lone.run();
    for (std::size_t p = 0; p < outcome.gradients.size(); ++p) {
      float* weight = master_of(lone.model.parameters()[p]);
      for (const float gradient : outcome.gradients[p])
        *weight++ -= (family == Family::plain ? 0.003F : 0.01F) * gradient;
    }
  }
  return weights_of(lone.model, lone.storage);
}

}  // namespace seq2seq::test
