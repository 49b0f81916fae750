// libFuzzer's entry. FUZZ_TARGET names the target to run.
#include <accel/detail/base/environment.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto* const target = std::ranges::find(
      fuzz::targets, accel::detail::Environment::current().text("FUZZ_TARGET").value_or(""), &fuzz::Target::name);
  fuzz::hold(target != fuzz::targets.end());
  (void)target->accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}
