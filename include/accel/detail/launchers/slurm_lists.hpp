/// @file
/// Slurm's compressed lists: of nodes, as in `gpu[08-10,15],cpu3`, and of task counts, as in `2(x3),1`.
/// Lists past the limits are refused before they are expanded.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

inline constexpr std::size_t most_nodes = max_world_size;
inline constexpr std::size_t longest_node_name = 255;

/// Nothing unless `text` is 1 to 18 digits.
inline std::optional<std::size_t> parse_digits(std::string_view text) {
  if (text.size() > 18 || text.find_first_not_of("0123456789") != std::string_view::npos) return std::nullopt;
  return parse_number<std::size_t>(text);
}

class NodeListParser {
 public:
  NodeListParser(std::string_view list, std::string_view source) : list_(list), rest_(trim(list)), source_(source) {}

  std::vector<std::string> nodes() {
    std::vector<std::string> all;
    do {
      const auto names = pattern(most_nodes - all.size());
      all.insert(all.end(), names.begin(), names.end());
    } while (take(','));
    return all;
  }

 private:
  /// Up to the next comma outside brackets. Several brackets multiply.
  std::vector<std::string> pattern(std::size_t room) {
    check_count(1, room);
    std::vector<std::string> names(1);
    while (!rest_.empty() && rest_[0] != ',') {
      const auto endings = take('[') ? bracket(room / names.size()) : std::vector{literal()};
      std::vector<std::string> longer;
      for (const auto& name : names) {
        for (const auto& ending : endings) {
          check(name.size() + ending.size() <= longest_node_name, "a name is longer than 255 characters");
          longer.push_back(name + ending);
        }
      }
      names = std::move(longer);
    }
    check(!names[0].empty(), "a name is empty");
    return names;
  }

  std::string literal() {
    const std::string_view text = rest_.substr(0, rest_.find_first_of("[,"));
    check(text.find_first_of("] \t\n") == std::string_view::npos, "it has a stray ']' or a blank");
    rest_.remove_prefix(text.size());
    return std::string(text);
  }

  std::vector<std::string> bracket(std::size_t room) {
    const std::size_t end = rest_.find(']');
    check(end != std::string_view::npos, "a '[' is not closed");
    std::vector<std::string> numbers;
    for (const auto range : split(rest_.substr(0, end), ',')) {
      const auto ends = split(range, '-');
      const auto first = parse_digits(ends.front());
      const auto last = parse_digits(ends.back());
      check(ends.size() <= 2 && first && last && *first <= *last, "a range is not a number or low-high");
      check_count(*last - *first + 1, room - numbers.size());
      for (std::size_t number = *first; number <= *last; ++number) {
        const std::string digits = cat(number);
        numbers.push_back(std::string(std::max(ends[0].size(), digits.size()) - digits.size(), '0') + digits);
      }
    }
    rest_.remove_prefix(end + 1);
    return numbers;
  }

  bool take(char mark) {
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void check_count(std::size_t count, std::size_t room) const {
    if (count > room) check(false, cat("it has more nodes than the limit of ", most_nodes));
  }

  void check(bool holds, std::string_view why) const {
    if (!holds) throw UsageError(cat(source_, " is ", quote(list_), ", which is not a Slurm node list: ", why, '.'));
  }

  std::string_view list_;
  std::string_view rest_;
  std::string_view source_;
};

/// Never empty.
inline std::vector<std::string> parse_node_list(std::string_view list, std::string_view source) {
  return NodeListParser(list, source).nodes();
}

/// The task count of each node. Never empty.
inline std::vector<int> parse_task_list(std::string_view list, std::string_view source) {
  std::vector<int> counts;
  for (const auto entry : split(trim(list), ',')) {
    const std::size_t open = entry.ends_with(')') ? entry.find("(x") : std::string_view::npos;
    const auto tasks = parse_digits(entry.substr(0, open));
    const auto nodes =
        open == std::string_view::npos ? 1 : parse_digits(entry.substr(open + 2, entry.size() - open - 3));
    if (!tasks || !nodes || *nodes == 0 || *tasks > most_nodes || *nodes > most_nodes - counts.size()) {
      throw UsageError(cat(source, " is ", quote(list), ", which is not a Slurm task list such as 2(x3),1, of at most ",
                           most_nodes, " nodes and tasks a node."));
    }
    counts.insert(counts.end(), *nodes, static_cast<int>(*tasks));
  }
  return counts;
}

}  // namespace accel::detail
