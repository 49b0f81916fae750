#include "sweep.hpp"

#include "pattern.hpp"
#include "report.hpp"

#include "../common/internals.hpp"

namespace bench {
namespace {

/// Every rank makes the same calls: whatever depends on a clock is combined before it decides anything.
class Sweep {
 public:
  Sweep(const SweepOptions& options, Engine& engine, const Site& site)
      : options_(options),
        engine_(engine),
        site_(site),
        gathers_(options.operation == Operation::all_gather),
        scatters_(options.operation == Operation::reduce_scatter),
        parts_(gathers_ || scatters_ ? static_cast<std::size_t>(site.ranks) : 1),
        capacity_(std::max<std::size_t>(options.max_bytes, 1)),
        send_(options.in_place_only ? nullptr : allocate()),
        receive_(allocate()) {}

  /// A memory page that was never written is shared with all others, and would be read from the cache.
  void prepare(DataType type, ReduceOp op) {
    const auto values = Pattern(type, op, site_.ranks, 0).input(site_.rank, Pattern::period);
    if (send_) fill(engine_, send_.get(), capacity_, values);
    fill(engine_, receive_.get(), capacity_, values);
  }

  Row measure(DataType type, ReduceOp op, std::size_t size, Caller* raw) {
    const std::size_t part = parts_ == 1 ? size : size / parts_ / 16 * 16;
    const Request request{options_.operation, type, op, options_.root, part / size_of(type)};
    const Timings timings = measure(engine_, request);
    return {request, parts_ * part_bytes(request), timings, raw != nullptr ? measure(*raw, request) : Timings{}};
  }

  [[nodiscard]] std::size_t wrong() const noexcept { return wrong_; }

 private:
  static std::size_t part_bytes(const Request& request) { return request.count * size_of(request.type); }

  std::shared_ptr<std::byte> allocate() {
    return options_.registration != 0 ? engine_.allocate_registered(capacity_) : engine_.allocate(capacity_);
  }

  Timings measure(Caller& caller, const Request& shape) {
    Timings timings;
    for (const bool in_place : {false, true}) {
      if (options_.in_place_only && !in_place) continue;
      const Request request = placed(shape, in_place);
      Timing& timing = timings[in_place ? 1 : 0].emplace(time(caller, request));
      for (int i = 0; i < options_.checks; ++i) timing.wrong = timing.wrong.value_or(0) + check(caller, request);
      wrong_ += timing.wrong.value_or(0);
    }
    return timings;
  }

  [[nodiscard]] Request placed(Request request, bool in_place) const {
    const std::size_t own = in_place ? static_cast<std::size_t>(site_.rank) * part_bytes(request) : 0;
    request.send = (in_place ? receive_ : send_).get() + (gathers_ ? own : 0);
    request.receive = receive_.get() + (scatters_ ? own : 0);
    return request;
  }

  Timing time(Caller& caller, const Request& request) {
    (void)seconds_for(options_.warm_ups + 1, caller, request);
    for (long calls = options_.iterations;;) {
      const double seconds = seconds_for(calls, caller, request);
      const double longest = engine_.combine(seconds, ReduceOp::max);
      if (longest >= options_.min_seconds) return {over_ranks(seconds) / static_cast<double>(calls), calls, {}};
      const double growth = std::clamp(1.2 * options_.min_seconds / longest, 1.2, 100.0);
      calls = static_cast<long>(std::ceil(static_cast<double>(calls) * growth));
    }
  }

  /// Back-to-back calls and one wait, so on a GPU this is pipelined time.
  double seconds_for(long calls, Caller& caller, const Request& first) {
    const std::size_t bytes = parts_ * part_bytes(first);
    const std::size_t stride = options_.rotate.value_or(site_.gpus) ? bytes : 0;
    Request request = first;
    engine_.barrier();
    const double start = now();
    for (std::size_t shift = 0; calls > 0; --calls) {
      request.send = first.send + shift;
      request.receive = first.receive + shift;
      caller.start(request);
      if (options_.blocking != 0) caller.wait();
      if (options_.blocking == 1) engine_.barrier();
      shift = shift + stride + bytes <= capacity_ ? shift + stride : 0;
    }
    caller.wait();
    return now() - start;
  }

  double over_ranks(double seconds) {
    switch (options_.average) {
      case 0: return seconds;
      case 1: return engine_.combine(seconds, ReduceOp::sum) / site_.ranks;
      default: return engine_.combine(seconds, options_.average == 2 ? ReduceOp::min : ReduceOp::max);
    }
  }

  /// One untimed call on fresh inputs. What is to be received starts as all ones, which no input is.
  std::size_t check(Caller& caller, const Request& request) {
    const bool reduces = Call{.operation = request.operation}.reduces();
    const Pattern pattern(request.type, reduces ? request.op : ReduceOp::max, site_.ranks, ++seed_);
    const std::size_t bytes = part_bytes(request);
    const std::size_t parts_in = scatters_ ? parts_ : 1;
    const std::size_t parts_out = gathers_ ? parts_ : 1;
    fill(engine_, request.receive, parts_out * bytes, std::vector(4096, std::byte{0xFF}));
    fill(engine_, request.send, parts_in * bytes, pattern.input(site_.rank, parts_in * request.count));
    caller.start(request);
    caller.wait();

    const std::size_t first = scatters_ ? static_cast<std::size_t>(site_.rank) * request.count : 0;
    std::size_t wrong = 0;
    for (std::size_t part = 0; part < parts_out; ++part) {
      const auto expected = reduces ? pattern.reduction(first, request.count)
                                    : pattern.input(gathers_ ? static_cast<int>(part) : request.root, request.count);
      wrong += count_wrong(engine_, request.receive + part * bytes, bytes, expected, size_of(request.type),
                           pattern.tolerance());
    }
    return static_cast<std::size_t>(engine_.combine(static_cast<double>(wrong), ReduceOp::sum));
  }

  const SweepOptions& options_;
  Engine& engine_;
  const Site& site_;
  bool gathers_;
  bool scatters_;
  std::size_t parts_;
  std::size_t capacity_;
  std::shared_ptr<std::byte> send_;
  std::shared_ptr<std::byte> receive_;
  std::uint64_t seed_ = 0;
  std::size_t wrong_ = 0;
};

}  // namespace

std::size_t run_sweep(const SweepOptions& options, Engine& engine, Caller* raw) {
  const Site site = engine.site();
  require(options.root < site.ranks, "-r is ", options.root, ", but the ranks are 0 to ", site.ranks - 1, '.');
  std::optional<Report> report;
  if (site.rank == 0) report.emplace(options, site);
  Sweep sweep(options, engine, site);
  for (const DataType type : options.types) {
    for (const ReduceOp op : options.ops) {
      if (op == ReduceOp::mean && is_integer(type)) continue;
      sweep.prepare(type, op);
      for (const std::size_t size : options.sizes) {
        const Row row = sweep.measure(type, op, size, raw);
        if (report) report->add(row);
      }
    }
  }
  if (report) report->finish(sweep.wrong());
  engine.barrier();  // Or a rank that returns a failure could end the job before the report is out.
  return sweep.wrong();
}

}  // namespace bench
