// What the control channel costs rank 0: control_load RANKS CALLS_PER_SECOND...
//
// The ranks are threads that number calls as any backend does, and move no data. Its subject is accel::detail, so it is
// the one benchmark that includes that directly.
#include <accel/detail/launch/threads.hpp>

#include <cstdio>
#include <filesystem>
#include <string>

namespace {

using namespace accel::detail;

double coordinator_seconds() {
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    if (trim(read_file(thread.path() / "comm").value_or("")) != coordinator_thread_name) continue;
    return std::stod(read_file(thread.path() / "schedstat").value_or("")) * 1e-9;
  }
  throw accel::SystemError("the coordinator's thread is not in /proc/self/task.");
}

void measure(int ranks, int calls_per_second) {
  constexpr long seconds = 5;
  run_threads(ranks, 60, [&](const std::shared_ptr<Job>& job) {
    GroupContext group(job);
    group.all_gather_text("", "the start");
    const double start = now();
    const double used = job->world().rank == 0 ? coordinator_seconds() : 0;
    Call call{.operation = Operation::all_reduce, .count = 1, .caller = Where::current()};
    for (long calls = 0; calls < seconds * calls_per_second;) {
      sleep_for(0.05);
      const auto due = static_cast<long>(std::min<double>(now() - start, seconds) * calls_per_second);
      for (; calls < due; ++calls) group.begin(call);
    }
    group.confirm(call);
    if (job->world().rank == 0) {
      std::printf("%d ranks, %d calls a second on each: the coordinator takes %.1f%% of a core\n", ranks,
                  calls_per_second, 100 * (coordinator_seconds() - used) / (now() - start));
    }
    job->finish();
    return 0;
  });
}

}  // namespace

int main(int argc, char** argv) {
  try {
    require(argc > 2, "usage: control_load RANKS CALLS_PER_SECOND...");
    for (int i = 2; i < argc; ++i) {
      const auto ranks = parse_number<int>(argv[1]);
      const auto rate = parse_number<int>(argv[i]);
      require(ranks && rate && *rate > 0, "control_load takes whole numbers above 0.");
      measure(*ranks, *rate);
    }
    return 0;
  } catch (const accel::Error& error) {
    return notice(error.message()), 1;
  }
}
