#include "timer.hpp"

#include "../common/internals.hpp"
#include "pattern.hpp"

#include <cmath>

namespace bench {
namespace {

std::size_t part_bytes(const Request& request) { return request.count * size_of(request.type); }

}  // namespace

CollectiveTimer::CollectiveTimer(const TimerOptions& options, Collective collective, std::size_t capacity,
                                 Engine& engine, const Site& site)
    : options_(options),
      collective_(collective),
      traits_(traits_of(collective)),
      engine_(engine),
      site_(site),
      parts_(traits_.has_parts() ? static_cast<std::size_t>(site.ranks) : 1),
      capacity_(std::max<std::size_t>(capacity, 1)),
      padding_(options.unalign * sizeof(double)),
      send_(buffers(options, collective) == 2 ? allocate() : nullptr),
      receive_(allocate()) {}

std::shared_ptr<std::byte> CollectiveTimer::allocate() {
  const std::size_t bytes = capacity_ + padding_;
  return options_.registration != 0 ? engine_.allocate_registered(bytes) : engine_.allocate(bytes);
}

/// A memory page that was never written is shared with all others, and would be read from the cache.
void CollectiveTimer::prepare(DataType type, ReduceOp op) {
  const auto values = Pattern(type, op, site_.ranks, 0).input(site_.rank, Pattern::period);
  if (send_) fill(engine_, send_.get(), capacity_ + padding_, values);
  fill(engine_, receive_.get(), capacity_ + padding_, values);
}

Row CollectiveTimer::measure(Caller& caller, DataType type, ReduceOp op, int root, std::size_t size) {
  const std::size_t part = parts_ == 1 ? size : size / parts_ / 16 * 16;
  const Request shape{collective_, type, op, root, part / size_of(type)};
  Row row{shape, parts_ * part_bytes(shape), bus_factor(collective_, site_.ranks), {}};
  for (const bool in_place : {false, true}) {
    if (options_.in_place_only && !in_place) continue;
    const Request request = placed(shape, in_place && traits_.works_in_place);
    Timing& timing = row.timings[in_place ? 1 : 0].emplace(time(caller, request));
    for (int i = 0; i < options_.checks; ++i) timing.wrong = timing.wrong.value_or(0) + check(caller, request);
  }
  return row;
}

Request CollectiveTimer::placed(Request request, bool in_place) const {
  const std::size_t first = options_.unalign * size_of(request.type);
  const std::size_t own = in_place ? static_cast<std::size_t>(site_.rank) * part_bytes(request) : 0;
  request.send = (in_place ? receive_ : send_).get() + first + (traits_.receives_parts ? own : 0);
  request.receive = receive_.get() + first + (traits_.sends_parts ? own : 0);
  return request;
}

Timing CollectiveTimer::time(Caller& caller, const Request& request) {
  (void)run(options_.warm_ups + 1, 1, false, caller, request);
  const double most = options_.by_iteration ? TimerOptions::most_timed_iterations : 1e15;
  for (long iterations = options_.iterations;;) {
    const Elapsed elapsed = run(iterations, options_.calls_per_iteration, options_.by_iteration, caller, request);
    const double longest = engine_.combine(elapsed.whole, ReduceOp::max);
    if (longest < options_.min_seconds && static_cast<double>(iterations) < most) {
      const double growth = std::clamp(1.2 * options_.min_seconds / longest, 1.2, 100.0);
      iterations = static_cast<long>(std::min(std::ceil(static_cast<double>(iterations) * growth), most));
      continue;
    }
    const auto calls = static_cast<double>(iterations * options_.calls_per_iteration);
    Timing timing{over_ranks(elapsed.whole / calls), elapsed.issuing / calls, iterations};
    if (options_.by_rank) {
      for (const auto& one : engine_.gather({elapsed.whole / calls})) timing.by_rank.push_back(one[0]);
    }
    if (options_.by_iteration) timing.by_rank_and_iteration = iteration_times();
    return timing;
  }
}

/// Unless it blocks, the calls go back to back before one wait, so on a GPU this is pipelined time.
CollectiveTimer::Elapsed CollectiveTimer::run(long iterations, long calls, bool marks, Caller& caller,
                                              const Request& first) {
  const std::size_t bytes = parts_ * part_bytes(first);
  const std::size_t stride = options_.rotate.value_or(site_.gpus) ? bytes : 0;
  const bool waits_for_each = options_.blocking == 1 || options_.blocking == 2;
  const bool grouped = calls > 1 && !waits_for_each;
  Request request = first;
  double in_barriers = 0;
  if (marks) engine_.begin_marks(2 * static_cast<std::size_t>(iterations));
  engine_.barrier();
  const double start = now();
  if (marks) engine_.mark();
  for (std::size_t shift = 0; iterations > 0; --iterations) {
    if (grouped) caller.begin_group();
    for (long call = 0; call < calls; ++call) {
      request.send = first.send + shift;
      request.receive = first.receive + shift;
      caller.start(request);
      if (waits_for_each) caller.wait();
      if (options_.blocking == 1) engine_.barrier();
      shift = shift + stride + bytes <= capacity_ ? shift + stride : 0;
    }
    if (grouped) caller.end_group();
    if (marks) engine_.mark();
    if (options_.blocking != 3) continue;
    caller.wait();
    in_barriers -= now();
    engine_.barrier();
    in_barriers += now();
    if (marks && iterations > 1) engine_.mark();
  }
  const double issued = now();
  caller.wait();
  return {issued - start - in_barriers, now() - start - in_barriers};
}

double CollectiveTimer::over_ranks(double seconds) {
  switch (options_.average) {
    case 0: return seconds;
    case 1: return engine_.combine(seconds, ReduceOp::sum) / engine_.combine(1, ReduceOp::sum);
    default: return engine_.combine(seconds, options_.average == 2 ? ReduceOp::min : ReduceOp::max);
  }
}

/// An iteration ends at the mark that begins the next, unless a barrier lies between them.
std::vector<std::vector<double>> CollectiveTimer::iteration_times() {
  const std::vector<double> marks = engine_.marks();
  std::vector<double> times;
  for (std::size_t i = 1; i < marks.size(); i += options_.blocking == 3 ? 2 : 1) {
    times.push_back((marks[i] - marks[i - 1]) / static_cast<double>(options_.calls_per_iteration));
  }
  return engine_.gather(times);
}

/// One untimed call on fresh inputs. What is to be received starts as all ones, which no input is.
std::size_t CollectiveTimer::check(Caller& caller, const Request& request) {
  const Pattern pattern(request.type, traits_.reduces ? request.op : ReduceOp::max, site_.ranks, ++seed_);
  const std::size_t bytes = part_bytes(request);
  const std::size_t parts_in = traits_.sends_parts ? parts_ : 1;
  const std::size_t parts_out = traits_.receives_parts ? parts_ : 1;
  fill(engine_, request.receive, parts_out * bytes, std::vector(4096, std::byte{0xFF}));
  fill(engine_, request.send, parts_in * bytes, pattern.input(site_.rank, parts_in * request.count));
  caller.start(request);
  caller.wait();

  const bool receives = !traits_.only_root_receives || site_.rank == request.root;
  const std::size_t first = traits_.sends_parts ? static_cast<std::size_t>(site_.rank) * request.count : 0;
  const int sender = traits_.has_root ? request.root : (site_.rank + site_.ranks - 1) % site_.ranks;
  std::size_t wrong = 0;
  for (std::size_t part = 0; receives && part < parts_out; ++part) {
    const int source = traits_.receives_parts ? static_cast<int>(part) : sender;
    const auto expected =
        traits_.reduces ? pattern.reduction(first, request.count) : pattern.input(source, request.count, first);
    wrong += count_wrong(engine_, request.receive + part * bytes, bytes, expected, size_of(request.type),
                         pattern.tolerance());
  }
  return static_cast<std::size_t>(engine_.combine(static_cast<double>(wrong), ReduceOp::sum));
}

}  // namespace bench
