/// @file
/// Times one collective at one size, and checks its result.
#pragma once

#include "engine.hpp"

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace bench {

struct TimerOptions {
  static constexpr long most_timed_iterations = 100'000;

  long iterations = 20;
  long calls_per_iteration = 1;
  long warm_ups = 1;
  int checks = 1;
  int blocking = 0;
  int average = 1;
  double min_seconds = 0;
  std::optional<bool> rotate = {};
  bool in_place_only = false;
  int registration = 0;     ///< 1 or 2 for buffers that the backend allocated.
  std::size_t unalign = 0;  ///< Elements.
  bool by_rank = false;
  bool by_iteration = false;
};

/// Times are the seconds of one call. The lists are on the job's rank 0, if they were asked for.
struct Timing {
  double seconds = 0;
  double issuing = 0;  ///< Of this rank's host.
  long iterations = 0;
  std::optional<std::size_t> wrong = {};  ///< Over all ranks.
  std::vector<double> by_rank = {};
  std::vector<std::vector<double>> by_rank_and_iteration = {};
};

struct Row {
  Request request;
  std::size_t bytes;  ///< Of the larger buffer.
  double bus_factor;
  std::array<std::optional<Timing>, 2> timings;  ///< Out of place, then in place.

  /// In GB/s.
  [[nodiscard]] double algbw(const Timing& timing) const { return static_cast<double>(bytes) / timing.seconds * 1e-9; }
  [[nodiscard]] double busbw(const Timing& timing) const { return algbw(timing) * bus_factor; }
};

/// Every rank makes the same calls: whatever depends on a clock is combined before it decides anything.
class CollectiveTimer {
 public:
  CollectiveTimer(const TimerOptions& options, Collective collective, std::size_t capacity, Engine& engine,
                  const Site& site);

  [[nodiscard]] static std::size_t buffers(const TimerOptions& options, Collective collective) noexcept {
    return options.in_place_only && traits_of(collective).works_in_place ? 1 : 2;
  }

  /// Call it before measuring with these.
  void prepare(DataType type, ReduceOp op);

  Row measure(Caller& caller, DataType type, ReduceOp op, int root, std::size_t size);

 private:
  struct Elapsed {
    double issuing;
    double whole;
  };

  std::shared_ptr<std::byte> allocate();
  [[nodiscard]] Request placed(Request request, bool in_place) const;
  Timing time(Caller& caller, const Request& request);
  Elapsed run(long iterations, long calls, bool marks, Caller& caller, const Request& first);
  double over_ranks(double seconds);
  std::vector<std::vector<double>> iteration_times();
  std::size_t check(Caller& caller, const Request& request);

  const TimerOptions& options_;
  Collective collective_;
  const CollectiveTraits& traits_;
  Engine& engine_;
  const Site& site_;
  std::size_t parts_;
  std::size_t capacity_;
  std::size_t padding_;
  std::shared_ptr<std::byte> send_;
  std::shared_ptr<std::byte> receive_;
  std::uint64_t seed_ = 0;
};

}  // namespace bench
