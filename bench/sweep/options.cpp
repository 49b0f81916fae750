#include "../common/flags.hpp"
#include "../common/internals.hpp"
#include "sweep.hpp"

namespace bench {
namespace {

constexpr std::size_t max_sizes = 100'000;

template <class Enum, std::size_t Count>
std::vector<Enum> choose(std::string_view text, const std::array<const char*, Count>& names,
                         std::initializer_list<std::string_view> lacking) {
  std::vector<Enum> chosen;
  std::string list;
  for (std::size_t i = 0; i < Count; ++i) {
    if (text == names[i] || text == "all") chosen.push_back(static_cast<Enum>(i));
    list += cat(names[i], ", ");
  }
  require(!chosen.empty(), std::ranges::count(lacking, text) != 0 ? cat("accel has no ", text, ". ") : "",
          "Choose from ", list, "or all.");
  return chosen;
}

Collective collective_named(std::string_view text) {
  std::string list;
  for (std::size_t i = 0; i < collectives.size(); ++i) {
    if (text == collectives[i].name) return static_cast<Collective>(i);
    list += cat(i == 0 ? "" : ", ", collectives[i].name);
  }
  throw accel::UsageError(cat("Choose from ", list, '.'));
}

/// People give the programs suffixes, such as all_reduce_perf_mpi. Under a name of any other form it is all_reduce.
Collective collective_of(std::string_view program) {
  for (std::size_t i = 0; i < collectives.size(); ++i) {
    if (program.starts_with(collectives[i].name) && !program.starts_with("alltoallv"))
      return static_cast<Collective>(i);
  }
  require(!program.starts_with("alltoallv") && !program.starts_with("hypercube"), "accel has no ", program, '.');
  return Collective::all_reduce;
}

std::vector<std::size_t> listed_sizes(std::string_view text) {
  std::vector<std::size_t> sizes;
  for (std::size_t first = 0; first <= text.size();) {
    const std::size_t comma = std::min(text.find(',', first), text.size());
    sizes.push_back(byte_size(text.substr(first, comma - first)));
    first = comma + 1;
  }
  return sizes;
}

std::vector<std::size_t> stepped_sizes(const SweepOptions& o) {
  require(o.min_bytes <= o.max_bytes, "-b is ", o.min_bytes, " bytes, which is more than -e, ", o.max_bytes,
          ". Both are 32M unless given.");
  std::vector<std::size_t> sizes;
  for (std::size_t size = o.min_bytes; size <= o.max_bytes;) {
    sizes.push_back(size);
    require(sizes.size() <= max_sizes, "the sweep has more than ", max_sizes, " sizes. Raise -i, or use -f 2.");
    size = o.step_factor > 1 ? std::max<std::size_t>(size * o.step_factor, 1) : size + o.step_bytes;
  }
  return sizes;
}

/// For flags whose other values need what only a GPU can judge.
auto only(int value, std::string_view reason) {
  return [=](std::string_view text) {
    require(parse_number<int>(text) == value, "Only ", value, " is possible. ", reason);
  };
}

auto zero_or_one(bool& target) {
  return [&target](std::string_view text) { target = number(text, 0, 1) == 1; };
}

std::vector<Flag> flags_of(SweepOptions& o) {
  using Text = std::string_view;
  constexpr Text no_kernels = "accel has no device kernels for collectives. It calls NCCL's own.";
  return {
      {'b', "minbytes", "SIZE", "the first size (32M)", [&](Text t) { o.min_bytes = byte_size(t); }},
      {'e', "maxbytes", "SIZE", "the last size (32M)", [&](Text t) { o.max_bytes = byte_size(t); }},
      {'i', "stepbytes", "SIZE", "add this from size to size (1M)", [&](Text t) { o.step_bytes = byte_size(t); }},
      {'f', "stepfactor", "N", "multiply by this instead", number_into(o.step_factor, 1, 1U << 20U)},
      {0, "sizes", "LIST", "these sizes instead, such as 8,1K,25M", [&](Text t) { o.sizes = listed_sizes(t); }},
      {'g', "ngpus", "N", "devices for each task (1 under a launcher, else all)", number_into(o.gpus, 1, 2048)},
      {'t', "nthreads", "N", "multiplies -g: accel uses processes in place of threads",
       number_into(o.threads, 1, 2048)},
      {'p', "parallel_init", "0|1", "noted in the log: processes always start in parallel",
       zero_or_one(o.parallel_init)},
      {'n', "iters", "N", "timed iterations (20)", number_into(o.iterations, 1, 1'000'000'000)},
      {'m', "agg_iters", "N", "calls in each (1)", number_into(o.calls_per_iteration, 1, 1000)},
      {0, "min-time", "SECONDS", "make more if they take less than this", number_into(o.min_seconds, 0, 3600)},
      {'w', "warmup_iters", "N", "untimed calls before them (1)", number_into(o.warm_ups, 0, 1'000'000'000)},
      {'c', "check", "N", "checked calls for each size (1)", number_into(o.checks, 0, 1'000'000)},
      {'N', "run_cycles", "N", "how often to run the sweep; 0 is for ever (1)",
       number_into(o.cycles, 0, 1'000'000'000)},
      {'d', "datatype", "TYPE", "float (default), double, half, bfloat16, int32, int64, uint8 or all",
       [&](Text t) { o.types = choose<DataType>(t, type_names, {"int8", "uint32", "uint64", "f8e4m3", "f8e5m2"}); }},
      {'o', "op", "OP", "sum (default), avg, min, max, prod or all",
       [&](Text t) { o.ops = choose<ReduceOp>(t, op_names, {"mulsum"}); }},
      {0, "collective", "NAME", "in place of the one in the program's name",
       [&](Text t) { o.collective = collective_named(t); }},
      {'r', "root", "RANK|all", "where the collective has one (0)",
       [&](Text t) { o.root = t == "all" || t == "-1" ? std::nullopt : std::optional(number(t, 0, 65535)); }},
      {'z', "blocking", "0|1|2|3", "1: wait and barrier after each call; 2: only wait; 3: both after each iteration",
       number_into(o.blocking, 0, 3)},
      {'y', "stream_null", "0|1", "use the default stream", zero_or_one(o.default_stream)},
      {'u', "unalign", "N", "start the buffers at this element (0)", number_into(o.unalign, 0, 1U << 20U)},
      {0, "rotate", "0|1", "move through the buffer from call to call (1 on GPUs, 0 on CPUs)",
       [&](Text t) { o.rotate = number(t, 0, 1) == 1; }},
      {0, "in-place", "", "leave out the out-of-place half", switch_on(o.in_place_only)},
      {'R', "local_register", "0|1|2", "1 or 2 uses buffers that the backend allocated (0)",
       number_into(o.registration, 0, 2)},
      {'x', "cta_policy", "0|1|2", "NCCL's CTA policy", [&](Text t) { o.cta_policy = number(t, 0, 2); }},
      {0, "raw", "", "on NCCL, also time the same call without accel", switch_on(o.raw)},
      {'T', "timeout", "SECONDS", "how long to wait for a rank; 0 is for ever",
       [&](Text t) { o.timeout = parse_number<double>(t) == 0 ? 1e9 : number(t, 1e-3, 1e9); }},
      {'a', "average", "0|1|2|3", "the time is rank 0's, or the ranks' mean (default), least or greatest",
       number_into(o.average, 0, 3)},
      {0, "by-rank", "", "also show each rank's time", switch_on(o.by_rank)},
      {'I', "per_iter_timing", "0|1", "also time each iteration on each rank", zero_or_one(o.by_iteration)},
      {'K', "per_iter_skip", "N", "leave the first N iterations out of that summary",
       number_into(o.skipped_iterations, 0, TimerOptions::most_timed_iterations)},
      {'C', "report_cputime", "0|1", "show the time to issue a call, not to finish it", zero_or_one(o.cpu_time)},
      {'S', "report_timestamps", "0|1", "end each row with the time of day", zero_or_one(o.timestamps)},
      {'M', "memory", "0|1", "report the memory that was used", zero_or_one(o.memory_report)},
      {'J', "output_file", "FILE", "also write the results as JSON", [&](Text t) { o.json = t; }},
      {'G', "cudagraph", "0", "only 0: no CUDA graphs", only(0, "accel's calls cannot be captured in a CUDA graph.")},
      {'D', "device_implementation", "0", "only 0: no device kernels", only(0, no_kernels)},
      {'V', "device_cta_count", "16", "only 16: no device kernels", only(16, no_kernels)},
  };
}

void check_together(const SweepOptions& o) {
  require(o.ops != std::vector{ReduceOp::mean} || !is_integer(o.types[0]),
          "accel has no avg of integers, which would be rounded. Choose another -o or -d.");
  require(o.skipped_iterations == 0 || o.by_iteration, "-K needs -I 1.");
  require(o.skipped_iterations < o.iterations, "-K is ", o.skipped_iterations, ", which leaves none of the ",
          o.iterations, " iterations.");
  require(!o.by_iteration || o.iterations <= TimerOptions::most_timed_iterations, "-I 1 times at most ",
          TimerOptions::most_timed_iterations, " iterations. Lower -n.");
  require(o.cycles != 0 || !o.min_bus_bandwidth,
          "-N 0 never ends, so it could not judge NCCL_TESTS_MIN_BW. Give a number of cycles.");
}

}  // namespace

std::optional<SweepOptions> parse_sweep_options(int argc, char** argv) {
  SweepOptions o;
  o.command.assign(argv, argv + argc);
  o.program = base_name(argv[0]);
  o.collective = collective_of(o.program);
  if (!parse_flags(argc, argv, "Times and checks a collective, as nccl-tests does. A usual sweep: -b 8 -e 1G -f 2",
                   flags_of(o))) {
    return std::nullopt;
  }
  read_variables(Environment::current(), o);
  if (o.sizes.empty()) {
    o.sizes = stepped_sizes(o);
  } else {
    o.min_bytes = std::ranges::min(o.sizes);
    o.max_bytes = std::ranges::max(o.sizes);
  }
  if (!traits_of(o.collective).reduces) o.ops = {ReduceOp::sum};
  check_together(o);
  return o;
}

}  // namespace bench
