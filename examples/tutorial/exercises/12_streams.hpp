// Exercise 12. Edit this file, and run `make check12`.
#pragma once

/// Queues one step of a model with three layers. A stream has `record(event)` and `wait(event)`, and `events` is an
/// array of four events.
inline void queue_step(auto& compute, auto& communication, [[maybe_unused]] auto& events) {
  for (int layer = 2; layer >= 0; --layer) {
    compute.launch("backward", layer);
    communication.launch("allreduce", layer);
  }
  compute.launch("update");
}
