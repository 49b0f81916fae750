// The NCCL_TESTS_ variables.
#include "../common/internals.hpp"
#include "sweep.hpp"

#include <charconv>

namespace bench {
namespace {

/// `0x` and `0b` override the base. A leading 0 makes a decimal number octal, as in C.
std::optional<std::uint32_t> whole_number(std::string_view text, int base) {
  if (text.starts_with("0x") || (base != 16 && text.starts_with("0b"))) {
    base = text[1] == 'x' ? 16 : 2;
    text.remove_prefix(2);
  } else if (base == 10 && text.starts_with('0')) {
    base = 8;
  }
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

Split split_from(const Environment& env) {
  if (const auto mask = env.text("NCCL_TESTS_SPLIT_MASK")) {
    const auto operand = whole_number(lower_case(*mask), 16);
    require(operand.has_value(), "NCCL_TESTS_SPLIT_MASK is ", quote(*mask),
            ". Give a hexadecimal number, such as 0x7.");
    if (env.has("NCCL_TESTS_SPLIT")) warn("NCCL_TESTS_SPLIT_MASK overrides NCCL_TESTS_SPLIT, as in nccl-tests.");
    return {'&', *operand};
  }
  const auto given = env.text("NCCL_TESTS_SPLIT");
  if (!given) return {};
  const std::string rule = lower_case(*given);
  constexpr std::array<std::pair<std::string_view, char>, 4> words{
      {{"and", '&'}, {"or", '|'}, {"mod", '%'}, {"div", '/'}}};
  for (const auto& [word, symbol] : words) {
    if (!rule.starts_with(word) && !rule.starts_with(symbol)) continue;
    const auto operand = whole_number(trim(std::string_view(rule).substr(rule[0] == symbol ? 1 : word.size())), 10);
    if (operand && (*operand != 0 || symbol == '&' || symbol == '|')) return {symbol, *operand};
  }
  throw accel::UsageError(cat("NCCL_TESTS_SPLIT is ", quote(*given),
                              ". Give AND, OR, MOD or DIV and a number, such as ",
                              "'MOD 8'. MOD and DIV need one above 0."));
}

}  // namespace

int Split::group_of(int task) const noexcept {
  const auto number = static_cast<std::uint32_t>(task);
  switch (operation) {
    case '&': return static_cast<int>(number & operand);
    case '|': return static_cast<int>(number | operand);
    case '%': return static_cast<int>(number % operand);
    case '/': return static_cast<int>(number / operand);
    default: return 0;
  }
}

void read_variables(const Environment& env, SweepOptions& options) {
  options.split = split_from(env);
  if (const int device = env.integer("NCCL_TESTS_DEVICE", -1, 65535).value_or(-1); device >= 0) {
    options.first_device = device;
    if (!env.has("ACCEL_NPROC")) options.gpus = std::max(options.gpus, 1);
  }
  if (const auto text = env.text("NCCL_TESTS_MIN_BW")) {
    const double floor = parse_number<double>(*text).value_or(-2);
    require(floor == -1 || (floor >= 0 && floor < 1e9), "NCCL_TESTS_MIN_BW is ", quote(*text),
            ". Give GB/s as a plain number, such as 200.");
    if (floor >= 0) options.min_bus_bandwidth = floor;
  }
  for (const std::string& entry : env.entries()) {
    const std::string name = entry.substr(0, entry.find('='));
    require(!name.starts_with("NCCL_TESTS_ALLTOALLV_") || !env.has(name), name,
            " is for alltoallv_perf, which accel does not have. Unset it.");
  }
}

}  // namespace bench
