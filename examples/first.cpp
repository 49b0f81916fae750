// The README's first program, for CPUs. hello.cpp is the same with a choice of backends.
#include <accel/ddp.hpp>

#include <cstdio>

int main(int argc, char** argv) {
  return accel::launch(argc, argv, [](auto& group) {
    const int sum = group.all_reduce(group.rank() + 1);
    if (group.is_main()) std::printf("The sum over %d ranks is %d.\n", group.size(), sum);
  });
}
