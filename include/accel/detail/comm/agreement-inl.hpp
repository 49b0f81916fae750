/// @file
/// The body of `require_same`.
#pragma once

#include <accel/detail/base/lines.hpp>
#include <accel/detail/comm/agreement.hpp>
#include <accel/detail/comm/executor.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace accel::detail {

template <Backend B>
void require_same(ProcessGroup<B>& group, std::string_view what, std::string_view text, const Caller& caller) {
  std::vector<std::uint64_t> hashes(static_cast<std::size_t>(group.size()));
  const std::uint64_t mine = hash(text);
  const Call call{.operation = Operation::all_gather,
                  .type = DataType::i64,
                  .count = 1,
                  .purpose = "comparing settings",
                  .caller = caller};
  group.executor().complete({call, &mine, hashes.data()}, true);
  const auto odd = std::find_if(hashes.begin(), hashes.end(), [&](std::uint64_t h) { return h != hashes[0]; });
  if (odd == hashes.end()) return;

  const auto other = static_cast<std::size_t>(odd - hashes.begin());
  const auto texts = group.gather(group.is_main() || std::cmp_equal(group.rank(), other) ? text : "", {}, caller);
  const auto [first, second] =
      first_different_lines({texts[0].data(), texts[0].size()}, {texts[other].data(), texts[other].size()});
  const GroupContext& context = group.executor().context();
  throw MismatchError(cat("ranks disagree about ", what, " at ", caller.where, ".\n  rank ", context.job_rank(0), ": ",
                          first, "\n  rank ", context.job_rank(static_cast<int>(other)), ": ", second,
                          "\nGive every rank the same."));
}

}  // namespace accel::detail
