// Compiled twice, once with ACCEL_COMPILED and once without. The halves share a group, a model and accel's errors.
#include <accel/ddp.hpp>

#include <cstdio>

float step_in_header_only_code(accel::DataParallel<accel::Shm>& ddp, const float& weight);

#ifndef ACCEL_COMPILED
float step_in_header_only_code(accel::DataParallel<accel::Shm>& ddp, const float& weight) {
  accel::Sgd optimizer(ddp, {.lr = 0.5});
  const auto pass = ddp.backward_pass();
  *pass.grad(0) = ddp.group().all_reduce(-2.0F);
  pass.ready(0);
  ddp.step(optimizer);
  return weight;
}
#else
int main(int argc, char** argv) {
  return accel::launch(argc, argv, [](auto& group) {
    float weight = 0;
    accel::DataParallel ddp(group, {{"weight", {1}, &weight}});
    const float result = step_in_header_only_code(ddp, weight);
    try {
      (void)step_in_header_only_code(ddp, weight);
    } catch (const accel::UsageError&) {
      if (group.is_main()) std::printf("weight %g\n", static_cast<double>(result));
    }
  });
}
#endif
