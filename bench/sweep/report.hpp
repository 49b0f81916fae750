/// @file
/// A sweep's output. What log parsers read is laid out as in nccl-tests, and all that accel adds is a comment.
#pragma once

#include "../common/flags.hpp"
#include "fit.hpp"
#include "names.hpp"
#include "sweep.hpp"

#include "../common/internals.hpp"

#include <array>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace bench {

struct Timing {
  double seconds;
  long iterations;
  std::optional<std::size_t> wrong;  ///< Over all ranks.
};

/// Out of place, then in place.
using Timings = std::array<std::optional<Timing>, 2>;

struct Row {
  Request request;
  std::size_t bytes;  ///< Of the larger buffer.
  Timings timings;
  Timings raw;
};

/// busbw over algbw: the share of the buffer that crosses each rank's link.
inline double bus_factor(Operation operation, int ranks) {
  const double others = static_cast<double>(ranks - 1) / ranks;
  return operation == Operation::all_reduce ? 2 * others : operation == Operation::broadcast ? 1 : others;
}

class Report {
 public:
  /// Opens the JSON file now, so that a bad path does not cost a whole sweep.
  Report(const SweepOptions& options, Site site) : options_(options), site_(std::move(site)) {
    if (!options.json.empty()) {
      json_.reset(std::fopen(options.json.c_str(), "we"));
      if (!json_) throw_errno(cat("opening ", quote(options.json)));
    }
    print_header();
  }

  void add(const Row& row) {
    std::printf("%12zu  %12zu  %8s  %6s  %6d%s\n", row.bytes, row.request.count, type_name(row), op_name(row),
                root_of(row), columns(row, row.timings).c_str());
    if (row.raw[1]) std::printf("# %50s%s\n", "NCCL without accel", columns(row, row.raw).c_str());
    (void)std::fflush(stdout);
    rows_.push_back(row);
  }

  void finish(std::size_t wrong) {
    std::printf("# Out of bounds values : %zu %s\n", wrong, wrong == 0 ? "OK" : "FAILED");
    std::printf("# Avg bus bandwidth    : %g\n#\n", mean_bus_bandwidth());
    const auto line = fit_first_series();
    if (line) {
      std::printf("# Fitted latency       : %.3g us\n", line->latency * 1e6);
      std::printf("# Fitted bandwidth     : %.3g GB/s (algbw)\n", line->bandwidth * 1e-9);
      std::printf("# Least bucket size    : %zu bytes (latency is then a tenth of a call's time)\n",
                  line->bucket_bytes());
    } else {
      std::puts("# No fit of latency and bandwidth: that takes small and large sizes, such as -b 8 -e 1G -f 2");
    }
    std::printf("# Collective test concluded: %s\n", options_.program.c_str());
    if (json_ && (std::fputs(json(wrong, line).c_str(), json_.get()) < 0 || std::fflush(json_.get()) != 0)) {
      throw_errno(cat("writing ", quote(options_.json)));
    }
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const noexcept { (void)std::fclose(file); }
  };

  void print_header() const {
    const SweepOptions& o = options_;
    std::puts(cat("# ", site_.library, ", ", name_of(o.operation)).c_str());
    std::printf("# Collective test starting: %s\n", o.program.c_str());
    std::printf(
        "# nThread 1 nGpus %d minBytes %zu maxBytes %zu step: %zu(%s) warmup iters: %ld iters: %ld agg iters: 1 "
        "validation: %d graph: 0\n#\n# Using devices\n",
        std::max(o.ranks_here, 1), o.min_bytes, o.max_bytes, o.step_factor > 1 ? o.step_factor : o.step_bytes,
        o.step_factor > 1 ? "factor" : "bytes", o.warm_ups, o.iterations, o.checks);
    for (int rank = 0; const Place& place : site_.places) {
      std::printf("#  Rank %2d Group  0 Pid %6d on %10s device %2d [%s] %s\n", rank++, place.pid, place.host.c_str(),
                  place.device, place.bus.c_str(), place.name.c_str());
    }
    std::puts(
        "#\n#                                                              out-of-place                       "
        "in-place\n"
        "#       size         count      type   redop    root     time   algbw   busbw  #wrong"
        "     time   algbw   busbw  #wrong\n"
        "#        (B)    (elements)                               (us)  (GB/s)  (GB/s)        "
        "     (us)  (GB/s)  (GB/s)");
  }

  static const char* type_name(const Row& row) { return type_names[static_cast<std::size_t>(row.request.type)]; }
  static const char* op_name(const Row& row) {
    const bool reduces = Call{.operation = row.request.operation}.reduces();
    return reduces ? op_names[static_cast<std::size_t>(row.request.op)] : "none";
  }
  static int root_of(const Row& row) { return row.request.operation == Operation::broadcast ? row.request.root : -1; }

  static double algbw(const Row& row, const Timing& timing) {
    return static_cast<double>(row.bytes) / timing.seconds * 1e-9;
  }
  [[nodiscard]] double busbw(const Row& row, const Timing& timing) const {
    return algbw(row, timing) * bus_factor(row.request.operation, site_.ranks);
  }

  [[nodiscard]] std::string columns(const Row& row, const Timings& timings) const {
    std::string text;
    for (const auto& timing : timings) {
      std::array<char, 128> cells{"      N/A     N/A     N/A     N/A"};
      if (timing) {
        const double us = timing->seconds * 1e6;
        const int decimals = us < 1e4 ? 2 : us < 1e5 ? 1 : 0;
        (void)std::snprintf(cells.data(), cells.size(), "  %7.*f  %6.2f  %6.2f  %6s", decimals, us, algbw(row, *timing),
                            busbw(row, *timing), timing->wrong ? cat(*timing->wrong).c_str() : "N/A");
      }
      text += cells.data();
    }
    return text;
  }

  [[nodiscard]] double mean_bus_bandwidth() const {
    double sum = 0;
    double count = 0;
    for (const Row& row : rows_) {
      for (const auto& timing : row.timings) {
        sum += timing ? busbw(row, *timing) : 0;
        count += timing ? 1 : 0;
      }
    }
    return sum / count;
  }

  /// Of the in-place times, as gradients are reduced in place. An empty call may not communicate at all.
  [[nodiscard]] std::optional<Fit> fit_first_series() const {
    std::vector<Sample> samples;
    for (const Row& row : rows_) {
      if (row.request.type != rows_[0].request.type || row.request.op != rows_[0].request.op) break;
      if (row.bytes != 0) samples.push_back({static_cast<double>(row.bytes), row.timings[1]->seconds});
    }
    return fit(samples);
  }

  [[nodiscard]] std::string json_of(const Row& row, const Timings& timings) const {
    const auto object = [&](const std::optional<Timing>& t) -> std::string {
      if (!t) return "null";
      return cat(R"({"time": )", t->seconds * 1e6, R"(, "alg_bw": )", algbw(row, *t), R"(, "bus_bw": )", busbw(row, *t),
                 R"(, "nwrong": )", t->wrong ? cat(*t->wrong) : "null", R"(, "iterations": )", t->iterations, '}');
    };
    return cat(R"("out_of_place": )", object(timings[0]), R"(, "in_place": )", object(timings[1]));
  }

  [[nodiscard]] std::string json(std::size_t wrong, const std::optional<Fit>& line) const {
    std::string text = cat(R"({"library": )", json_string(site_.library), R"(, "collective": ")",
                           name_of(options_.operation), R"(", "ranks": )", site_.ranks, ",\n", R"("devices": [)");
    for (int rank = 0; const Place& place : site_.places) {
      text += cat(rank == 0 ? "\n" : ",\n", R"({"rank": )", rank, R"(, "hostname": )", json_string(place.host),
                  R"(, "device": )", place.device, R"(, "device_info": )", json_string(place.name), '}');
      ++rank;
    }
    text += "],\n\"results\": [";
    for (const Row& row : rows_) {
      text +=
          cat(&row == rows_.data() ? "\n" : ",\n", R"({"size": )", row.bytes, R"(, "count": )", row.request.count,
              R"(, "type": ")", type_name(row), R"(", "redop": ")", op_name(row), R"(", "root": )", root_of(row), ", ",
              json_of(row, row.timings), row.raw[1] ? cat(R"(, "raw": {)", json_of(row, row.raw), "}}") : "}");
    }
    const std::string fitted = !line ? "null"
                                     : cat(R"({"latency_us": )", line->latency * 1e6, R"(, "alg_bw": )",
                                           line->bandwidth * 1e-9, R"(, "bucket_bytes": )", line->bucket_bytes(), '}');
    return cat(text, "],\n", R"("out_of_bounds": {"count": )", wrong, R"(, "okay": )", wrong == 0 ? "true" : "false",
               R"(}, "average_bus_bandwidth": {"bandwidth": )", mean_bus_bandwidth(), R"(}, "fit": )", fitted, "}\n");
  }

  const SweepOptions& options_;
  Site site_;
  std::unique_ptr<std::FILE, Close> json_;
  std::vector<Row> rows_;
};

}  // namespace bench
