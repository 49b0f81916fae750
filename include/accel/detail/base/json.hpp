/// @file
/// Reads JSON (RFC 8259) into a tree, and quotes text for writing it. Numbers keep their text, so 64-bit integers
/// stay exact. A repeated key is an error. Takes O(n log n) time, and refuses input past its limits before using it.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/sort.hpp>
#include <accel/detail/base/unicode.hpp>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

struct Json {
  enum class Kind { null, boolean, number, string, array, object };

  Kind kind = Kind::null;
  std::string text = {};         ///< A string's contents, or a number, `true` or `false` as written.
  std::vector<Json> items = {};  ///< An array's elements, or an object's values in the order of their keys.
  std::string key = {};          ///< Its name in the enclosing object.

  /// The member called `name`, or nullptr, as when this is no object.
  [[nodiscard]] const Json* find(std::string_view name) const {
    if (kind != Kind::object) return nullptr;
    const auto found = std::partition_point(items.begin(), items.end(), [&](const Json& v) { return v.key < name; });
    return found != items.end() && found->key == name ? &*found : nullptr;
  }

  /// Nothing unless this is a number that `Number` holds.
  template <class Number>
  [[nodiscard]] std::optional<Number> number() const {
    Number value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (kind != Kind::number || error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
    return value;
  }
};

struct JsonLimits {
  std::size_t bytes = std::size_t{1} << 20U;
  int depth = 64;
  std::size_t values = SIZE_MAX;  ///< Each takes about 100 bytes in the tree, and may take 2 in the text.
};

class JsonParser {
 public:
  JsonParser(std::string_view text, std::string_view source, JsonLimits limits)
      : text_(text), source_(source), limits_(limits) {}

  Json document() {
    require(text_.size() <= limits_.bytes, source_, " is longer than the limit of ", limits_.bytes, " bytes.");
    Json root = value(0);
    skip_blanks();
    if (at_ < text_.size()) expected("nothing more");
    return root;
  }

 private:
  Json value(int depth) {
    require(++values_ <= limits_.values, source_, " has more than the limit of ", limits_.values, " JSON values.");
    skip_blanks();
    if (take("\"")) return {Json::Kind::string, string()};
    if (take("[")) return container(Json::Kind::array, "]", depth + 1);
    if (take("{")) return container(Json::Kind::object, "}", depth + 1);
    if (take("true")) return {Json::Kind::boolean, "true"};
    if (take("false")) return {Json::Kind::boolean, "false"};
    if (take("null")) return {};
    return {Json::Kind::number, number()};
  }

  Json container(Json::Kind kind, std::string_view closer, int depth) {
    if (depth > limits_.depth) fail(cat("it is nested deeper than the limit of ", limits_.depth));
    Json parent{kind};
    if (take_token(closer)) return parent;
    do {
      std::string key;
      if (kind == Json::Kind::object) {
        if (!take_token("\"")) expected("a key in double quotes");
        key = string();
        if (!take_token(":")) expected("':'");
      }
      parent.items.emplace_back(value(depth)).key = std::move(key);
    } while (take_token(","));
    if (!take_token(closer)) expected(cat("',' or '", closer, "'"));
    if (kind == Json::Kind::object) sort_members(parent.items);
    return parent;
  }

  void sort_members(std::vector<Json>& members) const {
    sort_by(members, [](const Json& member) { return std::string_view(member.key); });
    for (std::size_t i = 1; i < members.size(); ++i) {
      if (members[i].key == members[i - 1].key) fail(cat("the key ", quote(members[i].key), " is there twice"));
    }
  }

  std::string number() {
    const std::size_t begin = at_;
    const auto digits = [this](std::string_view wanted) {
      const std::size_t end = std::min(text_.find_first_not_of("0123456789", at_), text_.size());
      if (end == at_) expected(wanted);
      at_ = end;
    };
    take("-");
    if (!take("0")) digits("a value");
    if (take(".")) digits("a digit");
    if (take("e") || take("E")) {
      if (!take("+")) take("-");
      digits("a digit");
    }
    return std::string(text_.substr(begin, at_ - begin));
  }

  /// The rest of a string whose opening quote was taken.
  std::string string() {
    std::string out;
    while (!take("\"")) {
      if (at_ == text_.size() || static_cast<unsigned char>(text_[at_]) < ' ') expected("a closing quote");
      if (take("\\")) {
        append_utf8(out, escape());
      } else {
        out += text_[at_++];
      }
    }
    return out;
  }

  char32_t escape() {
    if (take("u")) {
      const char32_t unit = hex_unit();
      const std::size_t after = at_;
      if (is_high_surrogate(unit) && take("\\u")) {
        if (const char32_t low = hex_unit(); is_low_surrogate(low)) return join_surrogates(unit, low);
      }
      at_ = after;
      return unit;
    }
    const auto which = at_ < text_.size() ? std::string_view("\"\\/bfnrt").find(text_[at_]) : std::string_view::npos;
    if (which == std::string_view::npos) expected("an escape after the backslash (write a backslash as two)");
    ++at_;
    return static_cast<char32_t>("\"\\/\b\f\n\r\t"[which]);
  }

  char32_t hex_unit() {
    const std::string_view digits = text_.substr(at_, 4);
    std::uint16_t unit = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16).ptr - digits.data() != 4) {
      expected("four hexadecimal digits");
    }
    at_ += 4;
    return unit;
  }

  void skip_blanks() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  bool take(std::string_view word) {
    if (!text_.substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  bool take_token(std::string_view word) {
    skip_blanks();
    return take(word);
  }

  [[noreturn]] void expected(std::string_view wanted) const {
    const std::string_view rest = text_.substr(at_, 20);
    fail(cat("expected ", wanted, ", found ", rest.empty() ? "the end" : quote(rest.substr(0, rest.find('\n', 1)))));
  }

  [[noreturn]] void fail(std::string_view why) const {
    const std::string_view before = text_.substr(0, at_);
    throw UsageError(cat(source_, " is not valid JSON: at line ", std::count(before.begin(), before.end(), '\n') + 1,
                         ", column ", at_ - before.rfind('\n'), ", ", why, '.'));
  }

  std::string_view text_;
  std::string_view source_;
  JsonLimits limits_;
  std::size_t at_ = 0;
  std::size_t values_ = 0;
};

/// Throws a UsageError that names `source` (a file or variable), the line and the cause.
inline Json parse_json(std::string_view text, std::string_view source, JsonLimits limits = {}) {
  return JsonParser(text, source, limits).document();
}

/// `text` as a JSON string, with its quotes.
inline std::string json_string(std::string_view text) {
  constexpr std::string_view hex = "0123456789abcdef";
  std::string out = "\"";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < ' ') {
      out.append("\\u00").append({hex[byte >> 4U], hex[byte & 15U]});
    } else {
      if (letter == '"' || letter == '\\') out += '\\';
      out += letter;
    }
  }
  return out + '"';
}

/// Compact, with keys in sorted order.
inline std::string to_json(const Json& value) {
  if (value.kind == Json::Kind::null) return "null";
  if (value.kind == Json::Kind::string) return json_string(value.text);
  if (value.kind == Json::Kind::boolean || value.kind == Json::Kind::number) return value.text;
  const bool object = value.kind == Json::Kind::object;
  std::string out(1, object ? '{' : '[');
  for (const Json& item : value.items) {
    if (out.size() > 1) out += ',';
    if (object) out += json_string(item.key) + ':';
    out += to_json(item);
  }
  return out + (object ? '}' : ']');
}

}  // namespace accel::detail
