/// @file
/// A sweep's log. What parsers read is laid out as in nccl-tests, and all that accel adds is a comment.
#pragma once

#include "../common/internals.hpp"
#include "results.hpp"

#include <array>
#include <cstdio>
#include <string>

namespace bench {

class Table {
 public:
  Table(const SweepOptions& options, const Site& site) : options_(options), gpus_(site.gpus) {
    std::puts(cat("# ", site.library, ", ", traits_of(options.collective).name).c_str());
    std::printf("# Collective test starting: %s\n", options.program.c_str());
    print_settings();
    std::puts("#\n# Using devices");
    for (int rank = 0; const Place& place : site.places) {
      std::printf("#  Rank %2d Group %2d Pid %6d on %10s device %2d [%s] %s\n", rank++, place.group, place.pid,
                  place.host.c_str(), place.device, place.bus.c_str(), place.name.c_str());
    }
  }

  void print_heading() const {
    const bool wide = options_.by_iteration;
    const std::string names = cat(options_.cpu_time ? "  cputime" : "     time", "   algbw   busbw  #wrong",
                                  wide ? "    i_min    i_max    i_p99    i_cv%" : "");
    const std::string units =
        cat("     (us)  (GB/s)  (GB/s)        ", wide ? "     (us)     (us)     (us)      (%)" : "");
    std::printf("#\n#%74s%*s\n", "out-of-place", wide ? 67 : 31, "in-place");
    std::printf("#       size         count      type   redop    root%s%s%s\n", names.c_str(), names.c_str(),
                options_.timestamps ? "            timestamp" : "");
    std::printf("#        (B)    (elements)                          %s%s\n", units.c_str(),
                units.substr(0, units.find_last_not_of(' ') + 1).c_str());
  }

  void add(const Row& row, const Row* raw) const {
    std::printf("%12zu  %12zu  %8s  %6s  %6d%s%s\n", row.bytes, row.request.count, type_name(row), op_name(row),
                root_of(row), columns(row).c_str(), options_.timestamps ? cat("  ", local_time()).c_str() : "");
    if (raw != nullptr) std::printf("# %50s%s\n", "NCCL without accel", columns(*raw).c_str());
    if (options_.by_rank) {
      std::string times;
      for (const double us : in_microseconds(row.timings[1]->by_rank)) times += time_cell(us);
      std::printf("# %50s%s\n", "by rank, in place (us)", times.c_str());
    }
    (void)std::fflush(stdout);
  }

  void finish(const Summary& summary) const {
    const auto& [verdict, mean_bus_bandwidth, line, memory] = summary;
    std::printf("# Out of bounds values : %zu %s\n", verdict.wrong, verdict.wrong == 0 ? "OK" : "FAILED");
    std::printf("# Avg bus bandwidth    : %g%s\n#\n", mean_bus_bandwidth,
                !options_.min_bus_bandwidth ? ""
                : verdict.too_slow          ? " FAILED"
                                            : " OK");
    if (verdict.too_slow) std::printf("# That is below 90%% of NCCL_TESTS_MIN_BW, %g\n", *options_.min_bus_bandwidth);
    if (line) {
      std::printf("# Fitted latency       : %.3g us\n", line->latency * 1e6);
      std::printf("# Fitted bandwidth     : %.3g GB/s (algbw)\n", line->bandwidth * 1e-9);
      std::printf("# Least bucket size    : %zu bytes (latency is then a tenth of a call's time)\n",
                  line->bucket_bytes());
    } else {
      std::puts("# No fit of latency and bandwidth: that takes small and large sizes, such as -b 8 -e 1G -f 2");
    }
    std::printf("# Collective test concluded: %s\n", options_.program.c_str());
    if (!options_.memory_report) return;
    std::printf(
        "# %s memory usage     : Initialization %.1f MB | User-Allocated %.1f MB | Collective %.1f MB | "
        "Total  %.1f MB\n",
        gpus_ ? "GPU" : "CPU", memory[0] / 0x1p20, memory[1] / 0x1p20, memory[2] / 0x1p20,
        (memory[0] + memory[1] + memory[2]) / 0x1p20);
  }

 private:
  void print_settings() const {
    const SweepOptions& o = options_;
    std::printf(
        "# nThread %d nGpus %d minBytes %zu maxBytes %zu step: %zu(%s) warmup iters: %ld iters: %ld agg iters: %ld "
        "validation: %d graph: 0 unalign: %zu\n",
        std::max(o.threads, 1), std::max(o.gpus, 1), o.min_bytes, o.max_bytes,
        o.step_factor > 1 ? o.step_factor : o.step_bytes, o.step_factor > 1 ? "factor" : "bytes", o.warm_ups,
        o.iterations, o.calls_per_iteration, o.checks, o.unalign);
    constexpr std::array waits{"", "a wait and a barrier after each call", "a wait after each call",
                               "a wait and an untimed barrier after each iteration"};
    if (o.blocking != 0) std::printf("# Blocking Enabled: %s\n", waits[static_cast<std::size_t>(o.blocking)]);
    if (o.calls_per_iteration > 1) std::puts("# accel launches an iteration's calls one by one, and not as a group");
    if (o.by_iteration) {
      std::printf("# Per-Iteration Report: the slowest rank's, without the first %ld\n", o.skipped_iterations);
    }
    if (o.parallel_init) std::puts("# Parallel Init Enabled: each rank starts in a process of its own");
    if (o.default_stream) std::printf("# Calls run on the %s\n", gpus_ ? "default stream" : "calling thread");
    if (o.types.size() > 1) std::puts("# accel has no int8, uint32, uint64 or 8-bit floats, so those are left out");
    if (o.ops.size() > 1) std::puts("# accel has no mulsum, and no avg of integers, so those are left out");
    if (!traits_of(o.collective).works_in_place) std::puts("# It cannot run in place, so both halves use two buffers");
  }

  static std::string time_cell(double value) {
    std::array<char, 64> cell{};
    (void)std::snprintf(cell.data(), cell.size(), "  %7.*f", value < 1e4 ? 2 : value < 1e5 ? 1 : 0, value);
    return cell.data();
  }

  [[nodiscard]] std::string columns(const Row& row) const {
    std::string text;
    for (const auto& timing : row.timings) {
      if (!timing) {
        text += cat("      N/A     N/A     N/A     N/A",
                    options_.by_iteration ? "      N/A      N/A      N/A      N/A" : "");
        continue;
      }
      std::array<char, 128> cells{};
      (void)std::snprintf(cells.data(), cells.size(), "  %6.2f  %6.2f  %6s", row.algbw(*timing), row.busbw(*timing),
                          timing->wrong ? cat(*timing->wrong).c_str() : "N/A");
      text += time_cell((options_.cpu_time ? timing->issuing : timing->seconds) * 1e6) + cells.data();
      if (!options_.by_iteration) continue;
      const IterationStats stats(*timing, options_.skipped_iterations);
      for (const double value : {stats.least(), stats.most(), stats.percentile(99), stats.variation_percent()})
        text += time_cell(value);
    }
    return text;
  }

  const SweepOptions& options_;
  bool gpus_;
};

}  // namespace bench
