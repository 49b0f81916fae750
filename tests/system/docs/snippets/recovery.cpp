// The code of docs/recovery.md.
#include <accel/ddp.hpp>

#include <cstdint>
#include <vector>

namespace snippets::recovery {

struct Adam {
  std::vector<float> mean;
  std::vector<float> square;
  std::int64_t updates = 0;
};

void own_optimizer(accel::Checkpoints<accel::Shm>& checkpoints, Adam& adam) {
  checkpoints.add_replicated("mean", adam.mean, accel::Changes::only_in_update);
  checkpoints.add_replicated("square", adam.square, accel::Changes::only_in_update);
  checkpoints.add_replicated("updates", adam.updates);
}

}  // namespace snippets::recovery
