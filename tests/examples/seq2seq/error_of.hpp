/// @file
/// Checks on error messages.
#pragma once

#include <doctest/doctest.h>

#include <exception>
#include <string>

namespace seq2seq::test {

/// Empty if `action` throws nothing.
template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

inline bool has(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return true;
  MESSAGE("the text is: ", text);
  return false;
}

}  // namespace seq2seq::test
