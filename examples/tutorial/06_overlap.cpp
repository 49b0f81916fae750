// Lesson 6: gradients leave in buckets while the backward pass goes on. Run it with ACCEL_TRACE=FILE.
#include <accel/ddp.hpp>

#include <algorithm>
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "course.hpp"

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  const auto lesson = [&](auto& group) {
    constexpr std::size_t layers = 6;
    constexpr std::size_t size = 1 << 17;  // The weights of one layer.
    std::vector<float> weights(layers * size);
    std::vector<accel::Parameter> parameters;
    parameters.reserve(layers);
    for (std::size_t l = 0; l < layers; ++l) {
      parameters.push_back({.name = "layer" + std::to_string(l), .shape = {size}, .data = &weights[l * size]});
    }

    const std::size_t bytes = (mistake ? layers : 1) * size * sizeof(float);
    accel::DataParallel ddp(group, parameters, {.buckets = {.bytes = bytes, .first_bytes = bytes}});
    accel::Sgd optimizer(ddp, {.lr = 0.1});

    for (int step = 0; step < 10; ++step) {
      const auto pass = ddp.backward_pass();
      for (std::size_t l = layers; l-- > 0;) {
        // The sleep stands in for a GPU, which computes the layer's gradient and leaves the CPU's core free.
        std::this_thread::sleep_for(std::chrono::milliseconds(3));
        std::fill_n(pass.grad(l), size, 1.0F);
        pass.ready(l);  // If this completes a bucket, its allreduce starts now.
      }
      ddp.step(optimizer);  // Waits for the last bucket, and updates the weights.
    }
  };
  // Each rank gets a second thread, which communicates while the first computes.
  return accel::launch(argc, argv, lesson, {.cpu = {.communication_worker = true}});
}
