/// @file
/// The parts that a Program is made of, and the dice that choose them.
#pragma once

#include <accel/ddp.hpp>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

namespace test::programs {

/// Draws that depend only on what they are for.
class Dice {
 public:
  explicit Dice(std::initializer_list<std::uint64_t> key) {
    for (const std::uint64_t part : key) state_ = accel::detail::mix(state_, part);
  }

  std::size_t below(std::size_t limit) { return accel::detail::mix(state_, ++draws_) % limit; }
  std::size_t between(std::size_t least, std::size_t most) { return least + below(most - least + 1); }
  bool one_in(std::size_t n) { return below(n) == 0; }
  double fraction() { return (static_cast<double>(below(1U << 20U)) + 0.5) / (1U << 20U); }

  template <class Enum>
  Enum up_to(Enum last) {
    return static_cast<Enum>(below(static_cast<std::size_t>(last) + 1));
  }

 private:
  std::uint64_t state_ = 0;
  std::uint64_t draws_ = 0;
};

struct TensorSpec {
  std::size_t size = 0;
  std::size_t tied_to = 0;    ///< Itself, or an earlier one.
  std::size_t frozen_in = 0;  ///< A bit for each phase.
  std::size_t used_by = 1;    ///< One sample in so many, or 0 for none.
  bool own_gradient = false;
  float lr_scale = 1;
  bool in_second = false;  ///< Of the model's second optimizer.
  bool held = false;       ///< By accel.
};

/// The last two update the weights themselves, with momentum. `buckets` does without DataParallel.
enum class Update : std::uint8_t { sgd, momentum, adamw, own, buckets };

struct ModelSpec {
  std::vector<TensorSpec> tensors;  ///< The first is always trained.
  Update update = Update::sgd;
  accel::DataParallelOptions options;
  std::size_t period = 1;  ///< It takes part in every so many steps.
  std::optional<Update> second = {};
  std::size_t spell = 0;       ///< Every so many steps it freezes other tensors and sets another rate, or 0 for never.
  bool writes_frozen = false;  ///< Its backward pass goes on computing their gradients, which are not even finite.

  [[nodiscard]] Update update_of(std::size_t p) const { return tensors[p].in_second && second ? *second : update; }
};

struct DataSpec {
  accel::SamplerOptions options;
  std::optional<accel::TokenBudget> budget = {};

  [[nodiscard]] accel::DistributedSampler sampler(int rank, int ranks) const {
    return budget ? accel::DistributedSampler(rank, ranks, options, *budget)
                  : accel::DistributedSampler(rank, ranks, options);
  }
};

enum class Event : std::uint8_t { skip, infinity, veto, none };

/// Where a rank's passes lie among the calls that all ranks make.
enum class Timing : std::uint8_t { alike, by_rank, anywhere };
enum class OutsideCall : std::uint8_t { none, sub_group, messages };
enum class Misuse : std::uint8_t { marked_twice, pass_after_last, scale_unread, overlap, none };

struct Interruption {
  enum class Kind : std::uint8_t { save, stop, crash } kind;
  std::size_t step;
};

}  // namespace test::programs
