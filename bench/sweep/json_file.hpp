/// @file
/// A sweep's results in version 3 of nccl-tests' JSON, with accel's own keys beside. Rows are written as they come,
/// so a sweep that is killed leaves JSON with those rows and no verdict.
#pragma once

#include "../common/json.hpp"
#include "../common/output_file.hpp"
#include "results.hpp"

#include <string>
#include <utility>
#include <vector>

namespace bench {

class JsonFile {
 public:
  JsonFile(const SweepOptions& options, const Site& site) : options_(options), file_(options.json) {
    std::vector<JsonObject> devices;
    for (const Place& place : site.places) {
      JsonObject device;
      device.add("rank", devices.size()).add("group", place.group).add("pid", place.pid).add("hostname", place.host);
      devices.push_back(device.add("device", place.device).add("device_hex", place.bus).add("device_info", place.name));
    }
    JsonObject head;
    head.add("version", 3).add("start_time", local_time()).add("args", options.command);
    head.add("env", communication_variables()).add("nccl_version", site.nccl_version);
    head.add("config", config().add("devices", devices)).add("devices", devices);
    head.add("library", site.library).add("collective", traits_of(options.collective).name).add("ranks", site.ranks);
    file_.write(cat('{', head.members(), ",\n\"results\": ["));
  }

  void add(const Row& row, const Row* raw) {
    if (!file_) return;
    JsonObject object;
    object.add("size", row.bytes).add("count", row.request.count).add("type", type_name(row));
    add_timings(object.add("redop", op_name(row)).add("root", root_of(row)), row);
    object.add("actual_iterations", row.timings[1]->iterations).add("experiment_name", "");
    if (raw != nullptr) {
      JsonObject without_accel;
      add_timings(without_accel, *raw);
      object.add("raw", without_accel);
    }
    file_.write(cat(std::exchange(has_rows_, true) ? ",\n" : "\n", object.text()));
    file_.write_for_now("]}\n");
  }

  void finish(const Summary& summary) const {
    const auto& [verdict, mean_bus_bandwidth, line, memory] = summary;
    JsonObject bandwidth;
    bandwidth.add("bandwidth", mean_bus_bandwidth);
    options_.min_bus_bandwidth ? bandwidth.add("okay", !verdict.too_slow) : bandwidth.add("okay", "unchecked");
    std::optional<JsonObject> fitted;
    if (line) {
      fitted.emplace().add("latency_us", line->latency * 1e6).add("alg_bw", line->bandwidth * 1e-9);
      fitted->add("bucket_bytes", line->bucket_bytes());
    }
    JsonObject tail;
    tail.add("out_of_bounds", JsonObject().add("count", verdict.wrong).add("okay", verdict.wrong == 0));
    tail.add("average_bus_bandwidth", bandwidth).add("fit", fitted);
    tail.add("errors", std::vector<std::string>()).add("end_time", local_time());
    file_.write(cat("],\n", tail.members(), "}\n"));
  }

 private:
  [[nodiscard]] JsonObject config() const {
    const SweepOptions& o = options_;
    JsonObject object;
    object.add("nthreads", std::max(o.threads, 1)).add("ngpus", std::max(o.gpus, 1));
    object.add("minimum_bytes", o.min_bytes).add("maximum_bytes", o.max_bytes);
    o.step_factor > 1 ? object.add("step_factor", o.step_factor) : object.add("step_bytes", o.step_bytes);
    object.add("warmup_iters", o.warm_ups).add("iterations", o.iterations);
    object.add("aggregated_iterations", o.calls_per_iteration).add("validation", o.checks).add("graph", 0);
    object.add("blocking_collectives", o.blocking != 0).add("per_iter_timing", o.by_iteration);
    return object.add("per_iter_skip", o.skipped_iterations).add("parallel_init", o.parallel_init);
  }

  void add_timings(JsonObject& object, const Row& row) const {
    for (const bool in_place : {false, true}) {
      const std::string key = in_place ? "in_place" : "out_of_place";
      const auto& timing = row.timings[in_place ? 1 : 0];
      object.add(key, timing ? std::optional(figures(row, *timing)) : std::nullopt);
      if (timing && options_.by_iteration) object.add(key + "_per_iter", iterations(*timing));
    }
  }

  [[nodiscard]] JsonObject figures(const Row& row, const Timing& timing) const {
    JsonObject object;
    options_.cpu_time ? object.add("cpu_time", timing.issuing * 1e6) : object.add("time", timing.seconds * 1e6);
    object.add("alg_bw", row.algbw(timing)).add("bus_bw", row.busbw(timing)).add("nwrong", timing.wrong);
    if (options_.by_rank) object.add("times_by_rank", in_microseconds(timing.by_rank));
    return object.add("iterations", timing.iterations);
  }

  [[nodiscard]] JsonObject iterations(const Timing& timing) const {
    const IterationStats stats(timing, options_.skipped_iterations);
    std::vector<std::vector<double>> by_rank = timing.by_rank_and_iteration;
    for (auto& times : by_rank) times = in_microseconds(times);
    JsonObject object;
    object.add("skipped_iterations", options_.skipped_iterations).add("min_us", stats.least());
    object.add("max_us", stats.most()).add("avg_us", stats.mean()).add("p50_us", stats.median());
    object.add("p95_us", stats.percentile(95)).add("p99_us", stats.percentile(99)).add("stdev_us", stats.deviation());
    object.add("cv_pct", stats.variation_percent()).add("times_us", stats.times());
    return object.add("per_process_max_times_us", by_rank);
  }

  const SweepOptions& options_;
  OutputFile file_;
  bool has_rows_ = false;
};

}  // namespace bench
