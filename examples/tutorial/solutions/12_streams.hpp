// A solution to exercise 12.
#pragma once

inline void queue_step(auto& compute, auto& communication, auto& events) {
  // A wait takes the event's newest record at the time of the call, so an event can be used again.
  auto& filled = events[0];
  auto& reduced = events[1];
  for (int layer = 2; layer >= 0; --layer) {
    compute.launch("backward", layer);
    compute.record(filled);
    communication.wait(filled);
    communication.launch("allreduce", layer);
  }
  communication.record(reduced);
  compute.wait(reduced);
  compute.launch("update");
}
