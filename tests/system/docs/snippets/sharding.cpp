// The code of docs/sharding.md that examples/sharded.cpp does not have.
#include <accel/ddp.hpp>

#include <vector>

namespace sharding {

void shard_the_optimizer(accel::ProcessGroup<accel::Shm>& group, const std::vector<accel::Parameter>& parameters) {
  accel::DataParallel ddp(group, parameters, {.sharding = accel::Sharding::optimizer});
}

}  // namespace sharding
