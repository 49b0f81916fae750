// The trace's file and summary, from stamps that the test makes up.
#include <accel/detail/trace/timeline.hpp>

#include <support/captured_log.hpp>
#include <support/errors.hpp>
#include <support/scratch.hpp>

namespace test::timeline {

using accel::detail::Span;
using accel::detail::Timeline;

Timeline::Setting two_ranks(const std::string& path) { return {path, {"red", "green"}, {{64, "w"}}}; }

/// Steps of 10 ms, after a slow first one. Rank 0 computes for 4 ms and rank 1 for 8; both send from 3 ms until 9.
/// After that both gather weights for half a millisecond, and wait for half of that.
void add_steps(Timeline& timeline, int steps) {
  const accel::detail::TimestampTable table{1};
  for (int step = 0; step < steps; ++step) {
    std::vector<std::int64_t> records(2 * table.size());
    for (std::size_t rank = 0; rank < 2; ++rank) {
      const auto put = [&](Span span, double begin, double end) {
        std::int64_t* const stamps = &records[rank * table.size() + table.at(span)];
        stamps[0] = 1'700'000'000'000'000'000 + static_cast<std::int64_t>((10 * step + begin) * 1e6);
        stamps[1] = stamps[0] + static_cast<std::int64_t>((end - begin) * 1e6);
      };
      put(Span::pass, step == 0 ? -500 : 0, rank == 0 ? 4 : 8);
      put(Span::bucket, 3, 9);
      put(Span::wait, rank == 0 ? 4 : 8, 9);
      if (step == 0) continue;
      put(Span::weights, -0.5, 0);
      put(Span::stall, -0.25, 0);
    }
    timeline.add(records.data());
  }
}

TEST_CASE("the summary gives exposed communication and the slowest rank") {
  Timeline hidden(two_ranks("/dev/null"));
  add_steps(hidden, 3);
  CHECK(hidden.summary() ==
        "the trace of 3 steps is in '/dev/null'.\n"
        "  A step takes 10.000 ms. Communication takes 6.500 ms, of which 3.250 ms is exposed: 33% of the step.\n"
        "  The slowest is rank 1 on green, with 1.250 ms exposed. The others wait 4.000 ms longer.");

  Timeline::Setting setting = two_ranks("/dev/null");
  setting.overlaps = false;
  Timeline blocking(setting);
  add_steps(blocking, 3);
  check_mentions(blocking.summary(), {"6.500 ms is exposed: 65%"});

  Timeline brief(setting);
  add_steps(brief, 1);
  CHECK(brief.summary() == "the trace of 1 step is in '/dev/null'.");
}

TEST_CASE("a trace is in microseconds from its first stamp, and lacks only a bracket until it ends") {
  const Scratch folder;
  folder.write("trace", std::string(10000, 'x'));
  {
    Timeline timeline(two_ranks(folder / "trace"));
    add_steps(timeline, 2);
    check_mentions(folder.read("trace"), {R"("name":"pass","pid":1,"tid":1,"ts":0.000,"dur":504000.000)",
                                          R"("name":"bucket 0","pid":2,"tid":4,"ts":513000.000,"dur":6000.000)"});
    CHECK_NOTHROW((void)accel::detail::parse_json(folder.read("trace") + ']', "trace"));
  }
  CHECK_NOTHROW((void)accel::detail::parse_json(folder.read("trace"), "trace"));
}

TEST_CASE("a trace that is long enough, or cannot be written, ends while the summary goes on") {
  const Scratch folder;
  Timeline::Setting setting = two_ranks(folder / "trace");
  setting.most_bytes = 1500;
  Timeline timeline(setting);
  add_steps(timeline, 50);
  check_mentions(timeline.summary(), {"the first 2 of 50 steps", "A step takes 10.000 ms"});
  CHECK_NOTHROW((void)accel::detail::parse_json(folder.read("trace"), "trace"));

  const std::string log = captured_log([] {
    Timeline full(two_ranks("/dev/full"));
    add_steps(full, 2);
    check_mentions(full.summary(), {"the first 0 of 2 steps", "A step takes 10.000 ms"});
  });
  check_mentions(log, {"'/dev/full' ends here", "No space left"});
}

}  // namespace test::timeline
