/// @file
/// Reads the top-level `key: value` lines of a YAML file, which is all that a launch config needs. Nested maps and
/// lists are passed over, and whatever else it does not understand is an error rather than a guess.
#pragma once

#include <accel/detail/base/json.hpp>
#include <accel/detail/base/parse.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace accel::detail {

class FlatYamlParser {
 public:
  static constexpr std::size_t most_keys = 1000;

  explicit FlatYamlParser(std::string_view source) : source_(source) {}

  /// An object whose values are strings, null, or an empty array that stands for anything on further lines.
  Json document(std::string_view text) {
    while (!text.empty()) {
      const std::size_t end = std::min(text.find('\n'), text.size());
      ++line_number_;
      read_line(text.substr(0, end));
      text.remove_prefix(std::min(end + 1, text.size()));
    }
    return std::move(root_);
  }

 private:
  static constexpr auto npos = std::string_view::npos;

  void read_line(std::string_view line) {
    std::string_view rest = trim(line);
    if (rest.empty() || rest[0] == '#') return;
    if (const auto marker = trim(rest.substr(0, rest.find('#'))); marker == "---" || marker == "...") {
      ended_ = last_ != nullptr;
      return;
    }
    if (ended_) fail("a second document starts here. Keep one");
    const std::size_t indent = line.find_first_not_of(' ');
    if (last_ == nullptr) margin_ = indent;  // A block pasted from a page is often indented as a whole.
    if (line[indent] == '\t') fail("it is indented with a tab. Use spaces");
    if (indent < margin_) fail("it is indented less than the first key");
    if (indent > margin_ || rest == "-" || rest.starts_with("- ")) return read_continuation(rest);

    std::string key = is_quote(rest[0]) ? take_quoted(rest) : take_until(rest, rest.find(':'));
    if (!rest.starts_with(':')) fail(cat("expected 'key: value', found ", quote(trim(line))));
    insert(std::move(key), scalar(trim(rest.substr(1))));
  }

  void read_continuation(std::string_view line) {
    if (last_ == nullptr) fail("expected 'key: value', found a list");
    // A key indented by mistake would otherwise vanish into the value above it.
    if (last_->kind == Json::Kind::string && line.find(": ") != npos) {
      fail(cat(quote(line), " is indented under ", quote(last_->key), ", which already has a value"));
    }
    last_->kind = Json::Kind::array;
  }

  Json scalar(std::string_view rest) const {
    if (rest.empty() || rest[0] == '#') return {};
    if (is_quote(rest[0])) {
      if (rest.find(rest[0], 1) == npos) return {Json::Kind::array};  // It closes on a later line.
      Json value{Json::Kind::string, take_quoted(rest)};
      if (!rest.empty() && rest[0] != '#') fail(cat(quote(rest), " follows the closing quote"));
      return value;
    }
    const std::string plain = take_until(rest, std::min(rest.find(" #"), rest.find("\t#")));
    if (plain == "~" || plain == "null" || plain == "Null" || plain == "NULL") return {};
    if (plain[0] == '|' || plain[0] == '>' || plain[0] == '{' || plain[0] == '&') return {Json::Kind::array};
    return {Json::Kind::string, plain};
  }

  static bool is_quote(char letter) { return letter == '\'' || letter == '"'; }

  static std::string take_until(std::string_view& rest, std::size_t end) {
    const std::string_view taken = rest.substr(0, end);
    rest.remove_prefix(taken.size());
    return std::string(trim(taken));
  }

  std::string take_quoted(std::string_view& rest) const {
    const char mark = rest[0];
    const char escape = mark == '"' ? '\\' : '\'';
    std::string out;
    for (std::size_t at = 1; at < rest.size(); ++at) {
      if (rest[at] == escape && at + 1 < rest.size() && (rest[at + 1] == mark || rest[at + 1] == escape)) {
        ++at;
      } else if (rest[at] == mark) {
        rest = trim(rest.substr(at + 1));
        return out;
      }
      out += rest[at];
    }
    fail("a quote is not closed");
  }

  void insert(std::string key, Json value) {
    auto& items = root_.items;
    if (items.size() == most_keys) fail(cat("there are more keys than the limit of ", most_keys));
    if (root_.find(key) != nullptr) fail(cat("the key ", quote(key), " is there twice"));
    const auto place = std::partition_point(items.begin(), items.end(), [&](const Json& v) { return v.key < key; });
    value.key = std::move(key);
    last_ = &*items.insert(place, std::move(value));
  }

  [[noreturn]] void fail(std::string_view why) const {
    throw UsageError(cat(source_, ", line ", line_number_, ": ", why, '.'));
  }

  std::string_view source_;
  Json root_{Json::Kind::object};
  Json* last_ = nullptr;
  std::size_t margin_ = 0;
  int line_number_ = 0;
  bool ended_ = false;
};

inline Json parse_flat_yaml(std::string_view text, std::string_view source) {
  return FlatYamlParser(source).document(text);
}

}  // namespace accel::detail
