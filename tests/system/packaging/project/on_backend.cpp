// Makes a training step with the host's compiler alone, on whichever backend was linked.
#include <accel/ddp.hpp>

#include <cstdio>

int main(int argc, char** argv) {
  return accel::launch<accel::Nccl, accel::Gloo>(argc, argv, [](auto& group) {
    accel::Buffer<float, typename std::remove_cvref_t<decltype(group)>::Device> weight(group.device(), 1);
    accel::DataParallel ddp(group, {{"weight", {1}, weight.data()}});
    accel::Sgd optimizer(ddp, {.lr = 0.5});
    const auto pass = ddp.backward_pass();
    group.copy(std::array{-4.0F}, accel::DeviceSpan(pass.grad(0), 1));
    pass.ready(0);
    ddp.step(optimizer);
    const float result = group.to_host(weight)[0];
    if (group.is_main()) std::printf("weight %g\n", result);
  });
}
