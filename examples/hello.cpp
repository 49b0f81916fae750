// The smallest accel program. Start it plainly and it becomes one rank for each GPU, or else for each core.
#include <accel/ddp.hpp>

#include <cstdio>

int main(int argc, char** argv) {
  return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv, [](auto& group) {
    const int sum = group.all_reduce(group.rank() + 1);
    std::printf("rank %d of %d: sum %d\n", group.rank(), group.size(), sum);
  });
}
