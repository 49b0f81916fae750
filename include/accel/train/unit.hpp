/// @file
/// Units: the parts of a model that the program asks for before it uses them, so that the rest need not be there.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

namespace accel {

/// Parameters that are used together, such as those of one layer. With sharded weights, a rank fetches them a unit at a
/// time. A parameter that is in no unit, or in several, is always whole on every rank.
struct Unit {
  std::string name;                     ///< Its name in messages.
  std::vector<std::size_t> parameters;  ///< The positions of its parameters.
};

/// What DataParallel::use and BackwardPass::use return. While it lives, work on the group's stream may use that unit.
/// It can be moved but not copied, and must not outlive its DataParallel.
class [[nodiscard]] UnitScope {
 public:
  /// @private
  explicit UnitScope(bool& open) noexcept : open_(&open) {}

 private:
  /// It cannot fail, because what the end of a scope sets off waits for accel's next call.
  struct Close {
    void operator()(bool* open) const noexcept { *open = false; }
  };

  std::unique_ptr<bool, Close> open_;
};

}  // namespace accel
