/// @file
/// A table of flags over getopt_long, so that the benchmarks build on a bare GPU image.
#pragma once

#include "internals.hpp"

#include <accel/core/error.hpp>

#include <getopt.h>
#include <algorithm>
#include <cstdio>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

struct Flag {
  char letter;  ///< 0 for none.
  const char* name;
  std::string_view value;  ///< What the help calls its value, or empty if it takes none.
  std::string_view help;
  std::function<void(std::string_view)> take;  ///< Throws a UsageError that says what a value must be.
};

template <class Number>
Number number(std::string_view text, Number least, Number most) {
  const auto value = parse_number<Number>(text);
  require(value && *value >= least && *value <= most, "Give a number from ", least, " to ", most, '.');
  return *value;
}

template <class Number>
auto number_into(Number& target, std::type_identity_t<Number> least, std::type_identity_t<Number> most) {
  return [&target, least, most](std::string_view text) { target = number(text, least, most); };
}

inline auto switch_on(bool& target) {
  return [&target](std::string_view) { target = true; };
}

/// "8", "1.5M", "4G". Suffixes are binary.
inline std::size_t byte_size(std::string_view text) {
  const auto suffix = text.empty() ? std::string_view::npos : std::string_view("kKmMgG").find(text.back());
  const bool bare = suffix == std::string_view::npos;
  const double unit = bare ? 1 : static_cast<double>(std::size_t{1024} << (suffix / 2 * 10));
  const double bytes = parse_number<double>(text.substr(0, text.size() - (bare ? 0 : 1))).value_or(-1);
  require(bytes >= 0 && bytes * unit <= 0x1p40, "Give bytes, such as 8, 64K, 25M or 1G, up to 1024G.");
  return static_cast<std::size_t>(bytes * unit);
}

inline void print_help(std::string_view program, std::string_view summary, const std::vector<Flag>& flags) {
  std::puts(cat("usage: ", program, " [flags]\n", summary, '\n').c_str());
  for (const Flag& flag : flags) {
    const std::string form =
        cat(flag.letter != 0 ? cat('-', flag.letter, ", ") : "    ", "--", flag.name, ' ', flag.value);
    std::printf("  %-32s%s\n", form.c_str(), std::string(flag.help).c_str());
  }
}

/// Returns false if it has printed the help instead.
inline bool parse_flags(int argc, char** argv, std::string_view summary, std::vector<Flag> flags) {
  bool help = false;
  flags.push_back({'h', "help", "", "print this", switch_on(help)});
  std::string letters = "+:";
  std::vector<option> names;
  for (const Flag& flag : flags) {
    if (flag.letter != 0) letters += cat(flag.letter, flag.value.empty() ? "" : ":");
    const int code = flag.letter != 0 ? flag.letter : 256 + static_cast<int>(names.size());
    names.push_back({flag.name, flag.value.empty() ? no_argument : required_argument, nullptr, code});
  }
  names.push_back({});
  for (int word = optind = 1, code = 0;
       (code = ::getopt_long(argc, argv, letters.c_str(), names.data(), nullptr)) != -1; word = optind) {
    require(code != ':', quote(argv[word]), " needs a value.");
    require(code != '?', quote(argv[word]), " is not a flag of this program. Try --help.");
    const auto found = std::find_if(names.begin(), names.end(), [code](const option& o) { return o.val == code; });
    const Flag& flag = flags[static_cast<std::size_t>(found - names.begin())];
    const std::string_view value = optarg != nullptr ? optarg : "";
    try {
      flag.take(value);
    } catch (const accel::UsageError& error) {
      throw accel::UsageError(
          cat(code < 256 ? cat('-', flag.letter) : cat("--", flag.name), " is ", quote(value), ". ", error.message()));
    }
  }
  require(optind == argc, quote(argv[std::min(optind, argc - 1)]), " is not a flag. Try --help.");
  if (help) print_help(base_name(argv[0]), summary, flags);
  return !help;
}

/// Runs a program's body, and turns an exception into a line and status 1.
template <class Body>
int guarded(const Body& body) {
  try {
    return body();
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace bench
