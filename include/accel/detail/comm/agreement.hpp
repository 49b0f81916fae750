/// @file
/// Checks at set-up that ranks were given the same settings or model. Costs one small collective when they were.
#pragma once

#include <accel/comm/process_group.hpp>

#include <string_view>

namespace accel::detail {

/// Throws a MismatchError on all ranks, showing the first line of `text` in which one differs from rank 0.
template <Backend B>
void require_same(ProcessGroup<B>& group, std::string_view what, std::string_view text, const Caller& caller);

}  // namespace accel::detail

#ifndef ACCEL_COMPILED
#include <accel/detail/comm/agreement-inl.hpp>
#endif
