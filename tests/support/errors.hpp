/// @file
/// Checks of what an error says.
#pragma once

#include "function_ref.hpp"

#include <doctest/doctest.h>

#include <initializer_list>
#include <ostream>
#include <string>
#include <string_view>

namespace test {

inline void check_mentions(const std::string& text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    CHECK_MESSAGE(text.find(part) != std::string::npos, "no \"", part, "\" in: ", text);
  }
}

/// `action` must throw an `Expected` whose message has all of `parts`.
template <class Expected>
void check_throws(FunctionRef<void()> action, std::initializer_list<std::string_view> parts) {
  try {
    action();
    FAIL_CHECK("nothing was thrown; expected \"", *parts.begin(), "\"");
  } catch (const Expected& error) {
    check_mentions(error.what(), parts);
  }
}

}  // namespace test
