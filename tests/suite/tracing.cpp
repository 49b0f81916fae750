#include "training.hpp"

#include <support/scratch.hpp>
#include <support/traced.hpp>

#include <nlohmann/json.hpp>

namespace test::tracing {

struct Event {
  std::string name;
  int rank;
  int step;
  double begin;
  double end;
};

class Trace {
 public:
  explicit Trace(const std::string& text) {
    for (const auto& event : nlohmann::json::parse(text)) {
      if (event["ph"] != "X") continue;
      const double begin = event["ts"];
      events_.push_back(
          {event["name"], event["pid"].get<int>() - 1, event["args"]["step"], begin,
           begin + event["dur"].get<double>() - 1e-4});  // The sum's rounding must not pass the next span.
    }
  }

  [[nodiscard]] std::vector<Event> all(const std::string& name, int rank, int step) const {
    std::vector<Event> found;
    for (const Event& event : events_) {
      if (event.name == name && event.rank == rank && event.step == step) found.push_back(event);
    }
    return found;
  }

  [[nodiscard]] Event one(const std::string& name, int rank, int step) const {
    const auto found = all(name, rank, step);
    REQUIRE_MESSAGE(found.size() == 1, name);
    return found[0];
  }

 private:
  std::vector<Event> events_;
};

bool holds(const Event& outer, const Event& inner) {
  return outer.begin <= inner.begin && inner.end <= outer.end + 1e-4;
}

/// Five steps with two buckets, in which rank r makes r passes.
Floats train(Group& group, bool sharded) {
  Model model = Model::zeros(group, {32, 32});
  model.parameters[0].name = "a \"name\"\\";
  Ddp ddp(group, model.parameters, {.buckets = {.bytes = 128}, .sharded = sharded});
  accel::AdamW optimizer(ddp);
  for (std::size_t step = 0; step < 5; ++step) {
    for (int pass = 1; pass <= group.rank(); ++pass) {
      model.backward(ddp.backward_pass({.last = pass == group.rank()}), {pattern(32, {step}), pattern(32, {step, 1})});
    }
    ddp.step(optimizer);
  }
  return model.weights();
}

void check_step(const Trace& trace, int rank, int step, bool sharded) {
  INFO("rank ", rank, ", step ", step);
  const auto passes = trace.all("pass", rank, step);
  const auto backwards = trace.all("backward", rank, step);
  REQUIRE(std::ssize(passes) == rank);
  REQUIRE(std::ssize(backwards) == rank);
  const Event wait = trace.one("wait", rank, step);
  for (std::size_t i = 0; i < passes.size(); ++i) {
    CHECK(holds(passes[i], backwards[i]));
    CHECK(passes[i].end <= (i + 1 < passes.size() ? passes[i + 1] : wait).begin);
  }
  const Event first = trace.one("bucket 0", rank, step);
  const Event second = trace.one("bucket 1", rank, step);
  CHECK(first.begin >= (rank == 0 ? wait : backwards.back()).begin);
  CHECK(first.end <= second.begin);
  CHECK(second.end <= wait.end + 1e-4);
  // Ranks share a time axis. A GPU's clock is set to the host's by a wait, which a busy machine can prolong.
  CHECK(wait.end >= trace.one("wait", 2, step).begin - (Group::Device::host_memory ? 1e3 : 1e6));
  if (step == 4) return;

  const Event update = trace.one("update", rank, step);
  CHECK(update.begin >= wait.end);
  CHECK(update.end <= trace.one("wait", rank, step + 1).begin);
  CHECK(trace.all("weights 0", rank, step).size() == (sharded ? 1 : 0));
  if (sharded) CHECK(holds(update, trace.one("weights 1", rank, step)));
}

TEST_CASE("a trace has every rank's passes, buckets, waits and updates in stream order, and changes no weight") {
  const Scratch folder;
  for (const bool sharded : {false, true}) {
    Floats plain;
    run_ranks(3, [&](Group& group) {
      const Floats weights = train(group, sharded);
      if (group.is_main()) plain = weights;
    });
    const std::string log = traced(folder / "trace.json",
                                   [&] { run_ranks(3, [&](Group& group) { CHECK(train(group, sharded) == plain); }); });
    check_mentions(log, {"the trace of 5 steps is in", "is exposed", "The slowest is rank"});
    check_mentions(folder.read("trace.json"), {"rank 2 on ", R"("bytes":128,"last tensor":"a \"name\"\\")"});
    const Trace trace(folder.read("trace.json"));
    for (int rank = 0; rank < 3; ++rank) {
      for (int step = 0; step < 5; ++step) check_step(trace, rank, step, sharded);
    }
  }
}

TEST_CASE("GradientBuckets is traced too, with any number of passes, and a second model gets a second file") {
  const Scratch folder;
  (void)traced(folder / "trace", [] {
    run_ranks(2, [](Group& group) {
      Model model = Model::zeros(group, {1});
      Buckets buckets(group, model.parameters);
      const Buckets idle(group, model.parameters);
      for (const int passes : {40, 1, 1}) {
        for (int pass = 1; pass <= passes; ++pass) {
          buckets.begin_pass({.last = pass == passes});
          buckets.ready(0);
        }
        buckets.finish();
        buckets.clear();
      }
    });
  });
  CHECK(folder.listing() == "trace trace.2");
  CHECK(Trace(folder.read("trace.2")).all("wait", 0, 0).empty());
  const Trace trace(folder.read("trace"));
  REQUIRE(trace.all("pass", 1, 0).size() == 32);
  CHECK(holds(trace.all("pass", 1, 0).back(), trace.all("backward", 1, 0).back()));
  CHECK(trace.one("update", 1, 0).end <= trace.one("pass", 1, 1).begin);
  CHECK(trace.all("pass", 1, 2).size() == 1);  // Nothing is left over from the first step.
}

TEST_CASE("a trace file that cannot be made is an error before the first step") {
  const Scratch folder;
  const auto run = [] { run_ranks(2, [](Group& group) { train(group, false); }); };
  check_throws<accel::UsageError>([&] { traced(folder / "no/trace.json", run); },
                                  {"ACCEL_TRACE", "no/trace.json", "No such file"});
}

}  // namespace test::tracing
