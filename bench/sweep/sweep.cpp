#include "sweep.hpp"

#include "../common/internals.hpp"
#include "json_file.hpp"
#include "table.hpp"

namespace bench {
namespace {

/// Whatever is decided here, all ranks decide alike.
class Sweep {
 public:
  Sweep(SweepOptions options, Engine& engine, Caller* raw)
      : options_(std::move(options)), engine_(engine), raw_(raw), site_(engine.site()) {
    const auto ranks = static_cast<int>(engine.combine(site_.ranks, ReduceOp::min));
    require(options_.root.value_or(0) < ranks, "-r is ", options_.root.value_or(0), ", but the ranks are 0 to ",
            ranks - 1, '.');
    roots_.push_back(options_.root.value_or(0));
    for (int root = 1; root < ranks && !options_.root && traits_of(options_.collective).has_root; ++root)
      roots_.push_back(root);
    if (site_.prints) {
      json_.emplace(options_, site_);
      table_.emplace(options_, site_);
    }
    fit_sizes_to_memory();
    if (table_) table_->print_heading();
  }

  SweepVerdict run() {
    const double at_start = engine_.memory().used;
    CollectiveTimer timer(options_, options_.collective, options_.max_bytes, engine_, site_);
    timer.prepare(options_.types[0], options_.ops[0]);
    const double with_buffers = engine_.memory().used;
    for (const DataType type : options_.types) {
      for (const ReduceOp op : options_.ops) {
        if (op == ReduceOp::mean && is_integer(type)) continue;
        if (timings_ != 0) timer.prepare(type, op);
        for (const int root : roots_) {
          for (long cycle = 0; cycle < options_.cycles || options_.cycles == 0; ++cycle)
            run_cycle(timer, type, op, root);
        }
      }
    }
    return conclude({at_start, with_buffers - at_start, engine_.memory().used - with_buffers});
  }

 private:
  /// Scripts ask for 16G on any machine, and nccl-tests then does what fits.
  void fit_sizes_to_memory() {
    const auto buffers = static_cast<double>(CollectiveTimer::buffers(options_, options_.collective));
    const auto most = static_cast<std::size_t>(engine_.combine(0.9 * engine_.memory().free / buffers, ReduceOp::min));
    if (options_.max_bytes <= most) return;
    std::erase_if(options_.sizes, [most](std::size_t size) { return size > most; });
    if (options_.sizes.empty()) options_.sizes = {most};
    options_.max_bytes = std::ranges::max(options_.sizes);
    if (table_) std::printf("#\n# Reducing maxBytes to %zu due to memory limitation\n", options_.max_bytes);
  }

  void run_cycle(CollectiveTimer& timer, DataType type, ReduceOp op, int root) {
    const bool is_first = timings_ == 0;
    for (const std::size_t size : options_.sizes) {
      const Row row = timer.measure(engine_, type, op, root, size);
      const auto raw = raw_ != nullptr ? std::optional(timer.measure(*raw_, type, op, root, size)) : std::nullopt;
      for (std::size_t half = 0; half < row.timings.size(); ++half) {
        if (!row.timings[half]) continue;
        wrong_ += row.timings[half]->wrong.value_or(0) + (raw ? raw->timings[half]->wrong.value_or(0) : 0);
        bus_bandwidths_ += row.busbw(*row.timings[half]);
        ++timings_;
      }
      // The fit is of in-place times, as gradients are reduced in place. An empty call may not communicate at all.
      if (is_first && row.bytes != 0) samples_.push_back({static_cast<double>(row.bytes), row.timings[1]->seconds});
      if (table_) table_->add(row, raw ? &*raw : nullptr);
      if (json_) json_->add(row, raw ? &*raw : nullptr);
    }
  }

  /// As in nccl-tests, the bandwidth may be a tenth below the floor. The rank that prints decides, because a launcher
  /// need not pass the variable on to the others.
  SweepVerdict conclude(std::array<double, 3> memory) {
    for (double& bytes : memory) bytes = engine_.combine(std::max(bytes, 0.0), ReduceOp::max);
    const double mean = bus_bandwidths_ / static_cast<double>(timings_);
    const bool slow_here = site_.prints && mean < 0.9 * options_.min_bus_bandwidth.value_or(0);
    const Summary summary{
        {wrong_, engine_.combine(slow_here ? 1 : 0, ReduceOp::max) != 0}, mean, fit(samples_), memory};
    if (table_) table_->finish(summary);
    if (json_) json_->finish(summary);
    (void)std::fflush(stdout);
    engine_.barrier();  // Or a rank that returns a failure could end the job before the report is out.
    return summary.verdict;
  }

  SweepOptions options_;
  Engine& engine_;
  Caller* raw_;
  Site site_;
  std::vector<int> roots_;
  std::optional<JsonFile> json_;
  std::optional<Table> table_;
  std::vector<Sample> samples_;
  std::size_t wrong_ = 0;
  std::size_t timings_ = 0;
  double bus_bandwidths_ = 0;
};

}  // namespace

SweepVerdict run_sweep(SweepOptions options, Engine& engine, Caller* raw) {
  return Sweep(std::move(options), engine, raw).run();
}

}  // namespace bench
