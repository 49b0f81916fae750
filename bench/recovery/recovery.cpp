// What checkpoints and the readiness to lose a rank cost. A step here is only the reduction and AdamW, so it is as
// short as a step of such a model can be, and keeps every core and the memory busy.
#include "../common/flags.hpp"
#include "../common/measure.hpp"

#include <accel/ddp.hpp>

#include <sys/stat.h>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <string>
#include <vector>

namespace bench {
namespace {

using Group = accel::ProcessGroup<accel::Shm>;

struct Options {
  std::size_t weights = 25'000'000;
  std::size_t tensors = 100;
  bool sharded = false;
  bool idle = false;
  std::string what = "save";
  accel::CheckpointOptions checkpoints = {};
};

class Run {
 public:
  Run(Group& group, const Options& options, const accel::CheckpointOptions& saves)
      : weights_(group.device(), options.weights),
        statistics_(options.weights / 1000),
        ddp_(group, parameters(options.tensors),
             {.buffers = {{"statistics", {statistics_.size()}, statistics_.data()}}, .sharded = options.sharded}),
        optimizer_(ddp_),
        checkpoints(ddp_, optimizer_, saves),
        steps(checkpoints.resume()) {}

  void step() {
    const auto pass = ddp_.backward_pass();
    for (std::size_t p = ddp_.parameters().size(); p-- > 0;) {
      *pass.grad(p) = 1;
      pass.ready(p);
    }
    ddp_.step(optimizer_);
    (void)checkpoints.after(steps++);
  }

 private:
  std::vector<accel::Parameter> parameters(std::size_t tensors) {
    std::vector<accel::Parameter> list;
    const std::size_t size = weights_.size() / tensors;
    std::fill_n(weights_.data(), weights_.size(), 0.5F);
    while (list.size() < tensors) list.push_back({cat('w', list.size()), {size}, weights_.data() + list.size() * size});
    return list;
  }

  accel::Buffer<float, accel::Cpu> weights_;
  std::vector<float> statistics_;
  accel::DataParallel<accel::Shm> ddp_;
  accel::AdamW<accel::Shm> optimizer_;

 public:
  accel::Checkpoints<accel::Shm> checkpoints;
  std::size_t steps;
};

double seconds_of(const timespec& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

/// The ranks that would write copy their parts at once, between warm buffers of huge pages.
double memcpy_seconds(Group& group, const Options& options) {
  const std::size_t whole = 12 * options.weights;
  const std::size_t bytes = options.checkpoints.by_rank ? whole / static_cast<std::size_t>(group.size())
                            : group.is_main()           ? whole
                                                        : 1;
  accel::Buffer<char, accel::Cpu> from(group.device(), bytes);
  accel::Buffer<char, accel::Cpu> to(group.device(), bytes);
  std::memset(from.data(), 1, bytes);
  std::vector<double> times(4);
  for (double& time : times) {
    time =
        group.all_reduce(seconds_for(group, [&] { std::memcpy(to.data(), from.data(), bytes); }), accel::ReduceOp::max);
  }
  return median({times.begin() + 1, times.end()});
}

void time_save(Group& group, const Options& options) {
  const double copy = memcpy_seconds(group, options);
  Run run(group, options, options.checkpoints);
  while (run.steps < 2) run.step();
  const std::string file = options.checkpoints.directory + "/step-000000002.safetensors";
  timespec start{};
  const double pause = seconds_for(group, [&] {
    ::clock_gettime(CLOCK_REALTIME, &start);
    run.checkpoints.save();
  });
  struct stat saved{};
  while (!options.idle && !group.any(::stat(file.c_str(), &saved) == 0)) run.step();
  run.checkpoints.wait();
  require(::stat(file.c_str(), &saved) == 0, "there is no ", file);
  const double longest = group.all_reduce(pause, accel::ReduceOp::max);
  if (!group.is_main()) return;
  // A file gets its name, and so its ctime, when it is on the disk.
  std::printf("memcpy %.1f pause %.1f disk %.1f\n", copy * 1e3, longest * 1e3,
              (seconds_of(saved.st_ctim) - seconds_of(start)) * 1e3);
}

/// The two runs take turns in short blocks. A second pair, made in the other order, evens out where their memory lies.
void time_readiness(Group& group, const Options& options) {
  std::vector<double> ready;
  std::vector<double> plain;
  for (const bool ready_first : {true, false, false, true}) {
    const std::string& folder = options.checkpoints.directory;
    Run first(group, options, {.directory = folder + "/1", .save_on_failure = ready_first});
    Run second(group, options, {.directory = folder + "/2", .save_on_failure = !ready_first});
    const std::size_t steps = 1 + 20'000'000 / options.weights;
    for (int turn = 0; turn < 50; ++turn) {
      Run& run = turn % 2 == 0 ? first : second;
      const double time = seconds_for(group, [&] {
        for (std::size_t step = 0; step < steps; ++step) run.step();
      });
      ((turn % 2 == 0) == ready_first ? ready : plain).push_back(time / static_cast<double>(steps) * 1e3);
    }
  }
  if (group.is_main()) std::printf("ready %.5f plain %.5f\n", median(ready), median(plain));
}

void train(Group& group, const Options& options) {
  for (Run run(group, options, options.checkpoints); run.steps < 1000;) {
    run.step();
    if (group.is_main()) std::printf("step %zu\n", run.steps);
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  return guarded([&] {
    Options options;
    const auto choose = [&](std::string_view word) {
      require(word == "save" || word == "readiness" || word == "train", "Give save, readiness or train.");
      options.what = word;
    };
    const std::vector<Flag> flags{
        {0, "what", "WORD", "time a save, time the readiness, or only train [save]", choose},
        {0, "directory", "FOLDER", "a new folder for the checkpoints",
         [&](std::string_view path) { options.checkpoints.directory = path; }},
        {0, "weights", "N", "of the model [25000000]", number_into(options.weights, 1000, 4'000'000'000)},
        {0, "tensors", "N", "that they are in [100]", number_into(options.tensors, 1, 1000)},
        {0, "sharded", "", "divide the optimizer's state", switch_on(options.sharded)},
        {0, "background", "", "save in the background", switch_on(options.checkpoints.background)},
        {0, "by-rank", "", "each rank writes its part", switch_on(options.checkpoints.by_rank)},
        {0, "idle", "", "make no steps while the file is written", switch_on(options.idle)}};
    if (!parse_flags(argc, argv, "Times checkpoints on the CPUs of one host.", flags)) return 0;
    return accel::launch(argc, argv, [&](Group& group) {
      (options.what == "save" ? time_save : options.what == "train" ? train : time_readiness)(group, options);
    });
  });
}
