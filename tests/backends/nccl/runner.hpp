/// @file
/// The GPU tests' main gives each case a process of its own. A ruined device then spoils no other case, a case can
/// fork before CUDA is initialized, and it can end as skipped, which doctest cannot say of a case that has begun.
#pragma once

#include <string>

namespace test {

/// Counted once, by a child.
[[nodiscard]] int visible_gpus();

/// Whether an assertion has failed in this process.
[[nodiscard]] bool has_failed();

/// The case goes on, and ends as skipped unless it fails.
void skip_part(const std::string& why);

/// Ends the case as skipped, or as failed if it has failed already.
[[noreturn]] void skip_rest(const std::string& why);

}  // namespace test
