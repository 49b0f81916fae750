// The templates that train.cpp instantiates, compiled by nvcc, and a kernel of the program's own.
#include <accel/device/cuda/kernels.cuh>

#include <vector>

#include "trainer.hpp"

namespace test {

struct Square {
  int* values;
  ACCEL_HOST_DEVICE void operator()(std::size_t i) const { values[i] = static_cast<int>(i * i); }
};

template <class Group>
bool train_and_square(Group& group) {
  accel::Buffer<int, typename Group::Device> values(group.device(), 4);
  group.stream().for_each(values.size(), Square{values.data()});
  return group.to_host(values) == std::vector{0, 1, 4, 9} && train_briefly(group, 5);
}

bool train_in_nvccs_code(accel::ProcessGroup<accel::Shm>& group) { return train_and_square(group); }
bool train_in_nvccs_code(accel::ProcessGroup<accel::Nccl>& group) { return train_and_square(group); }

}  // namespace test
