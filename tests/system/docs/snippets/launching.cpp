// The code of docs/launching.md that is in no example.
#include <accel/ddp.hpp>

void train(accel::ProcessGroup<accel::Shm>& group);

void join_by_address(int my_rank) {
  auto group = accel::join<accel::Shm>({.rank = my_rank, .size = 4, .address = "localhost:29500"});
  train(group);
}
