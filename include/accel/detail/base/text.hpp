/// @file
/// Builds messages without <sstream> or <format>, which would dominate the library's compile time.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdio>
#include <initializer_list>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

inline void append(std::string& out, std::string_view text) { out += text; }
inline void append(std::string& out, char letter) { out += letter; }

template <std::integral T>
void append(std::string& out, T value) {
  out += std::to_string(value);
}

template <std::floating_point T>
void append(std::string& out, T value) {
  std::array<char, 32> digits{};
  (void)std::snprintf(digits.data(), digits.size(), "%g", static_cast<double>(value));
  out += digits.data();
}

inline std::string_view base_name(std::string_view path) { return path.substr(path.find_last_of('/') + 1); }

inline void append(std::string& out, const std::source_location& where) {
  out.append(base_name(where.file_name())).append(":").append(std::to_string(where.line()));
}

/// One argument of `cat`, with its type erased, so that a message costs its caller a list and not a function of its
/// own.
class TextPart {
 public:
  template <class T>
  TextPart(const T& value) noexcept : value_(&value), append_(append_as<T>) {}
  TextPart(const char* text) noexcept : value_(text), append_(append_c_string) {}

  void append_to(std::string& out) const { append_(out, value_); }

 private:
  template <class T>
  static void append_as(std::string& out, const void* value) {
    append(out, *static_cast<const T*>(value));
  }
  static void append_c_string(std::string& out, const void* text) { out += static_cast<const char*>(text); }

  const void* value_;
  void (*append_)(std::string&, const void*);
};

/// Kept out of line, so that a check costs its caller one branch. It must not be marked cold: set-up calls it too, and
/// g++ would compile all that follows, the user's training loop included, for size.
[[nodiscard, gnu::noinline]] inline std::string concatenate(std::initializer_list<TextPart> parts) {
  std::string out;
  for (const TextPart& part : parts) part.append_to(out);
  return out;
}

/// Joins text and numbers.
template <class... Parts>
[[nodiscard, gnu::always_inline]] inline std::string cat(const Parts&... parts) {
  return concatenate({parts...});
}

/// "1 rank", "2 ranks".
template <std::integral T>
std::string counted(T count, std::string_view noun) {
  return cat(count, ' ', noun, count == 1 ? "" : "s");
}

/// "rank 3" or "ranks 0, 2, 4-7", from ascending numbers.
inline std::string numbered(std::string_view noun, const std::vector<int>& numbers) {
  std::string out = cat(noun, numbers.size() == 1 ? " " : "s ");
  for (std::size_t first = 0; first < numbers.size();) {
    std::size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    out += cat(first == 0 ? "" : ", ", numbers[first]);
    if (last > first) out += cat('-', numbers[last]);
    first = last + 1;
  }
  return out;
}

/// Outside text made safe for one line of a message: quoted, cut short, and free of control characters.
inline std::string quote(std::string_view text) {
  constexpr std::size_t longest = 200;
  std::string out = "'";
  for (const char letter : text.substr(0, longest)) out += static_cast<unsigned char>(letter) < ' ' ? '?' : letter;
  return out + (text.size() > longest ? "...'" : "'");
}

/// "'a', 'b'", or "none".
inline std::string listed(const std::vector<std::string>& names) {
  std::string out;
  for (const auto& name : names) out += cat(out.empty() ? "" : ", ", quote(name));
  return out.empty() ? "none" : out;
}

}  // namespace accel::detail
