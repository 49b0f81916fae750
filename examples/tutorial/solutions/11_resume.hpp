// A solution to exercise 11.
#pragma once

#include <accel/ddp.hpp>

inline void add_state(accel::Checkpoints<accel::Shm>& checkpoints, auto& trainer) {
  // State is whatever a step reads before it has written it. The rate and the gradient are computed afresh.
  checkpoints.add_replicated("weight", trainer.weight);
  checkpoints.add_replicated("velocity", trainer.velocity);
  checkpoints.add_replicated("updates", trainer.updates);
  checkpoints.add_replicated("noise", trainer.noise);
}
