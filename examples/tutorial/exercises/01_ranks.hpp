// Exercise 1. Edit this file, and run `make check1`.
#pragma once

#include <accel/ddp.hpp>

#include <numeric>
#include <vector>

/// Each rank has `count` lines for one file, in which rank 0's come first. Returns the number of this rank's first.
inline int first_line(accel::ProcessGroup<accel::Shm>& group, int count) {
  return group.rank() * count;  // This is right only if all ranks have as many.
}
