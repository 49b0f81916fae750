#include "../common/flags.hpp"
#include "../common/internals.hpp"
#include "names.hpp"
#include "sweep.hpp"

namespace bench {
namespace {

constexpr std::size_t max_sizes = 100'000;
constexpr std::array operations{Operation::all_reduce, Operation::all_gather, Operation::reduce_scatter,
                                Operation::broadcast};

template <class Enum, std::size_t Count>
std::vector<Enum> choose(std::string_view text, const std::array<const char*, Count>& names) {
  std::vector<Enum> chosen;
  std::string list;
  for (std::size_t i = 0; i < Count; ++i) {
    if (text == names[i] || text == "all") chosen.push_back(static_cast<Enum>(i));
    list += cat(names[i], ", ");
  }
  require(!chosen.empty(), "Choose from ", list, "or all.");
  return chosen;
}

Operation operation_named(std::string_view text) {
  for (const Operation operation : operations) {
    if (text == name_of(operation)) return operation;
  }
  throw accel::UsageError("Choose from all_reduce, all_gather, reduce_scatter or broadcast.");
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

/// For flags that scripts written for nccl-tests spell out with their default.
auto only(std::string_view value, std::string_view advice) {
  return [=](std::string_view text) { require(text == value, "Only ", value, " is possible. ", advice); };
}

std::vector<Flag> flags_of(SweepOptions& o) {
  using Text = std::string_view;
  return {
      {'b', "minbytes", "SIZE", "the first size (32M)", [&](Text t) { o.min_bytes = byte_size(t); }},
      {'e', "maxbytes", "SIZE", "the last size (32M)", [&](Text t) { o.max_bytes = byte_size(t); }},
      {'i', "stepbytes", "SIZE", "add this from size to size (1M)", [&](Text t) { o.step_bytes = byte_size(t); }},
      {'f', "stepfactor", "N", "multiply by this instead", number_into(o.step_factor, 1, 1U << 20U)},
      {0, "sizes", "LIST", "these sizes instead, such as 8,1K,25M", [&](Text t) { o.sizes = listed_sizes(t); }},
      {'g', "ngpus", "N", "ranks to start on this host (one for each device)", number_into(o.ranks_here, 1, 2048)},
      {'n', "iters", "N", "timed calls (20)", number_into(o.iterations, 1, 1'000'000'000)},
      {0, "min-time", "SECONDS", "make more calls if they take less than this", number_into(o.min_seconds, 0, 3600)},
      {'w', "warmup_iters", "N", "untimed calls before them (1)", number_into(o.warm_ups, 0, 1'000'000'000)},
      {'c', "check", "N", "checked calls for each size (1)", number_into(o.checks, 0, 1'000'000)},
      {'d', "datatype", "TYPE", "float (default), double, half, bfloat16, int32, int64, uint8 or all",
       [&](Text t) { o.types = choose<DataType>(t, type_names); }},
      {'o', "op", "OP", "sum (default), avg, min, max, prod or all",
       [&](Text t) { o.ops = choose<ReduceOp>(t, op_names); }},
      {0, "collective", "NAME", "all_reduce, all_gather, reduce_scatter or broadcast (by the program's name)",
       [&](Text t) { o.operation = operation_named(t); }},
      {'r', "root", "RANK", "of a broadcast (0)", number_into(o.root, 0, 65535)},
      {'z', "blocking", "0|1|2", "after each call: nothing (default), wait and barrier, or wait",
       number_into(o.blocking, 0, 2)},
      {'a', "average", "0|1|2|3", "the time is rank 0's, or the ranks' mean (default), least or greatest",
       number_into(o.average, 0, 3)},
      {0, "rotate", "0|1", "move through the buffer from call to call (1 on GPUs, 0 on CPUs)",
       [&](Text t) { o.rotate = number(t, 0, 1) == 1; }},
      {0, "in-place", "", "leave out the out-of-place half", switch_on(o.in_place_only)},
      {'R', "local_register", "0|1|2", "1 or 2 uses buffers that the backend allocated (0)",
       number_into(o.registration, 0, 2)},
      {0, "raw", "", "on NCCL, also time the same call without accel", switch_on(o.raw)},
      {'T', "timeout", "SECONDS", "how long to wait for a rank", [&](Text t) { o.timeout = number(t, 1e-3, 1e9); }},
      {'J', "output_file", "FILE", "also write the results as JSON", [&](Text t) { o.json = t; }},
      {'t', "nthreads", "1", "for scripts that pass it", only("1", "Ranks are processes: use -g.")},
      {'m', "agg_iters", "1", "likewise", only("1", "Calls are not grouped.")},
      {'G', "cudagraph", "0", "likewise", only("0", "Calls are not captured in graphs.")},
  };
}

}  // namespace

std::optional<SweepOptions> parse_sweep_options(int argc, char** argv) {
  SweepOptions o;
  o.program = base_name(argv[0]);
  for (const Operation operation : operations) {
    if (o.program.starts_with(name_of(operation))) o.operation = operation;
  }
  if (!parse_flags(argc, argv, "Times and checks a collective, as nccl-tests does. A usual sweep: -b 8 -e 1G -f 2",
                   flags_of(o))) {
    return std::nullopt;
  }
  if (o.sizes.empty()) {
    o.sizes = stepped_sizes(o);
  } else {
    o.min_bytes = std::ranges::min(o.sizes);
    o.max_bytes = std::ranges::max(o.sizes);
  }
  if (o.operation == Operation::all_gather || o.operation == Operation::broadcast) o.ops = {ReduceOp::sum};
  require(o.ops != std::vector{ReduceOp::mean} || !is_integer(o.types[0]),
          "accel has no avg of integers, which would be rounded. Choose another -o or -d.");
  return o;
}

}  // namespace bench
