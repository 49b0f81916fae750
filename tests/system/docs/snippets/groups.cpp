// The code of docs/groups.md that is not in examples/groups.cpp.
#include <accel/ddp.hpp>

#include <vector>

namespace snippets::groups {

using Group = accel::ProcessGroup<accel::Shm>;

int pairs(Group& world) {
  auto pair = world.split(world.rank() / 2);      // Ranks 0 and 1 form one group, 2 and 3 the next, and so on.
  const int sum = pair.all_reduce(world.rank());  // 1 on ranks 0 and 1, and 5 on ranks 2 and 3.
  return sum;
}

void message(Group& world) {
  std::vector<float> values(100);
  if (world.rank() == 0) world.send(values, 1);     // To rank 1.
  if (world.rank() == 1) world.receive(values, 0);  // From rank 0.
}

}  // namespace snippets::groups
