/// @file
/// Units: the parts of a model that the program asks for before it uses them, so that the rest need not be there.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

namespace accel {

/// Parameters that are used together, such as a layer's. One that is in no unit, or in several, is always there.
struct Unit {
  std::string name;
  std::vector<std::size_t> parameters;  ///< Their positions.
};

/// While it lives, work on the group's stream may use one unit. It must not outlive its DataParallel.
class [[nodiscard]] UnitScope {
 public:
  explicit UnitScope(bool& open) noexcept : open_(&open) {}

 private:
  /// It cannot fail, because what the end of a scope sets off waits for accel's next call.
  struct Close {
    void operator()(bool* open) const noexcept { *open = false; }
  };

  std::unique_ptr<bool, Close> open_;
};

}  // namespace accel
