/// @file
/// libtorch's default random generators in a checkpoint: each rank's for the CPU, and for its GPU.
#pragma once

#include <accel/detail/checkpoint/per_rank.hpp>
#include <accel/detail/torch/device.hpp>

#include <ATen/Context.h>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class TorchGenerators {
 public:
  explicit TorchGenerators(ProcessGroup<B>& group)
      : group_(group), generators_{at::globalContext().defaultGenerator(torch::kCPU)} {
    if constexpr (!B::Device::host_memory)
      generators_.push_back(at::globalContext().defaultGenerator(device_of(group)));
  }

  /// Survivors leave it out, as they cannot ask the other ranks.
  [[nodiscard]] StateTensor tensor() {
    const auto save = [this] { return join_ranks(group_.gather(own_states(), 0)); };
    const auto load = [this](const TensorHeader& saved, std::string_view bytes) {
      const std::vector<std::string> by_rank = split_ranks(saved, bytes);
      const auto rank = static_cast<std::size_t>(group_.rank());
      loaded_ = rank < by_rank.size() ? split_ranks(saved, by_rank[rank]) : std::vector<std::string>();
    };
    return {.header = {"per_rank/torch_generators", {}},
            .save = save,
            .load = load,
            .role = StateTensor::Role::per_rank,
            .optional = true,
            .not_alone = true};
  }

  /// A generator that the checkpoint lacks gets a new seed, lest it repeat the run's first numbers or another rank's.
  void restored(std::uint64_t steps) {
    for (std::size_t g = 0; g < generators_.size(); ++g) {
      at::Generator& generator = generators_[g];
      const std::lock_guard lock(generator.mutex());
      if (g < loaded_.size()) {
        generator.set_state(torch::from_blob(loaded_[g].data(), std::ssize(loaded_[g]), torch::kByte));
      } else {
        generator.set_current_seed(
            mix(mix(generator.current_seed(), steps), static_cast<std::uint64_t>(group_.rank())));
      }
    }
  }

 private:
  [[nodiscard]] std::string own_states() {
    std::vector<std::vector<char>> states;
    for (at::Generator& generator : generators_) {
      const std::lock_guard lock(generator.mutex());
      const torch::Tensor state = generator.get_state();
      const auto* const bytes = static_cast<const char*>(state.const_data_ptr());
      states.emplace_back(bytes, bytes + state.nbytes());
    }
    return join_ranks(states);
  }

  ProcessGroup<B>& group_;
  std::vector<at::Generator> generators_;
  std::vector<std::string> loaded_;
};

}  // namespace accel::detail
