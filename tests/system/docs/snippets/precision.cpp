// The code of docs/precision.md.
#include <accel/ddp.hpp>

#include <vector>

namespace precision {

using Group = accel::ProcessGroup<accel::Shm>;

void working_copy(Group& group) {
  accel::Buffer<float, accel::Cpu> master(group.device(), 512);  // On a GPU, accel::Cuda.
  accel::Buffer<accel::half, accel::Cpu> copy(group.device(), 512);
  const std::vector<accel::Parameter> parameters{
      {.name = "weights", .shape = {512}, .data = master.data(), .working_copy = copy.data()},
  };
}

void scale_the_loss(Group& group, const std::vector<accel::Parameter>& parameters) {
  accel::DataParallel ddp(group, parameters, {.scaler = accel::LossScaler::dynamic()});
}

void send_16_bits(Group& group, const std::vector<accel::Parameter>& parameters) {
  accel::DataParallel ddp(group, parameters, {.buckets = {.wire_type = accel::DataType::bf16}});
}

}  // namespace precision
