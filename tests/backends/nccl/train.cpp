// A few training steps on whatever a plain start finds. Its argument adds one thing: see `run`.
#include <cstdio>
#include <string_view>

#include "trainer.hpp"

// These are null in the programs that lack them.
namespace cuda_double {
[[gnu::weak]] bool initialized();
}
namespace test {
[[gnu::weak]] bool train_in_nvccs_code(accel::ProcessGroup<accel::Shm>& group);
[[gnu::weak]] bool train_in_nvccs_code(accel::ProcessGroup<accel::Nccl>& group);
}  // namespace test

namespace {

template <class Group>
int run(Group& group, std::string_view extra) {
  int bus = 0;
  if constexpr (!Group::Device::host_memory) {
    bus = group.device().properties().pciBusID;
    if (extra == "bf16") group.device().require_native(accel::DataType::bf16);
    if (extra == "gigabyte") (void)accel::Buffer<char, accel::Cuda>(group.device(), std::size_t{1} << 30U);
  }
  if (!test::train_briefly(group, 5) || (extra == "both-compilers" && !test::train_in_nvccs_code(group))) return 3;
  std::printf("rank %d trained on bus %d\n", group.rank(), bus);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view extra = argc > 1 ? argv[1] : "";
  const int status = accel::launch<accel::Nccl, accel::Shm>(argc, argv, [&](auto& group) { return run(group, extra); });
  if (cuda_double::initialized != nullptr && !cuda_double::initialized()) std::puts("CUDA was left alone");
  return status;
}
