/// @file
/// Google Benchmark on several ranks. It picks iteration counts from the times that it sees, so every rank reports the
/// slowest rank's time as its own, and then all pick alike.
#pragma once

#include "../common/internals.hpp"
#include "../common/measure.hpp"

#include <accel/ddp.hpp>

#include <benchmark/benchmark.h>

#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

/// Registers `body(group, state)`, which calls `time_together` or `agree_on_time`.
template <class B, class Body>
benchmark::internal::Benchmark* add(accel::ProcessGroup<B>& group, const std::string& name, const Body& body) {
  return benchmark::RegisterBenchmark(name.c_str(), [&group, body](benchmark::State& state) { body(group, state); })
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond);
}

template <class B>
void agree_on_time(accel::ProcessGroup<B>& group, benchmark::State& state, double seconds) {
  state.SetIterationTime(group.all_reduce(seconds, accel::ReduceOp::max));
}

/// Times `work` back to back, with one wait at the end.
template <class B, class Work>
void time_together(accel::ProcessGroup<B>& group, benchmark::State& state, const Work& work) {
  work();
  agree_on_time(group, state, seconds_for(group, [&] {
                  for ([[maybe_unused]] const auto iteration : state) work();
                }));
}

struct Silent : benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

/// Runs what was registered. Only rank 0 prints, or writes a file.
template <class B>
int run_together(accel::ProcessGroup<B>& group, const std::vector<char*>& command) {
  std::vector<char*> words;
  for (char* word : command) {
    const std::string_view flag = word;
    require(!flag.starts_with("--benchmark_enable_random_interleaving"), "each rank would shuffle ",
            "the benchmarks in its own way. Leave out ", quote(flag), '.');
    if (group.is_main() || !flag.starts_with("--benchmark_out")) words.push_back(word);
  }
  int count = static_cast<int>(words.size());
  benchmark::Initialize(&count, words.data());
  if (benchmark::ReportUnrecognizedArguments(count, words.data())) return 1;
  benchmark::AddCustomContext("accel", cat(counted(group.size(), "rank"), ", backend ", group.backend_name()));
  Silent silent;
  std::ostream nowhere(nullptr);
  silent.SetOutputStream(&nowhere);
  silent.SetErrorStream(&nowhere);
  const std::size_t matched = benchmark::RunSpecifiedBenchmarks(group.is_main() ? nullptr : &silent);
  benchmark::Shutdown();
  group.barrier();
  return matched == 0 ? 1 : 0;
}

}  // namespace bench
