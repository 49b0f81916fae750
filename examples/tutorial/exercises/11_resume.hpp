// Exercise 11. Edit this file, and run `make check11`.
#pragma once

#include <accel/ddp.hpp>

/// Names what a checkpoint must hold of the Trainer in checks/11_resume.cpp.
inline void add_state(accel::Checkpoints<accel::Shm>& checkpoints, auto& trainer) {
  checkpoints.add_replicated("weight", trainer.weight);  // "Replicated" says that all ranks have the same value.
}
