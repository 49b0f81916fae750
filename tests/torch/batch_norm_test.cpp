// SyncBatchNorm against libtorch's own on the whole batch.
#include "support.hpp"

namespace test::in_torch {

TEST_CASE("with synchronised batch norm 3 ranks equal one process, also when rank 0 or the others have no batch") {
  for (const bool runs_empty_pass : {false, true}) {
    run(3, [&](Group& group) {
      Net alone(accel::torch_device(group), {.norm = true});
      train_alone(alone, *make_optimizer("SGD", alone.parameters()), 50);
      Net net(accel::torch_device(group), {.norm = true, .channels_last = runs_empty_pass});
      Parallel ddp(group, net, {.buckets = {.bytes = 512}});
      const auto optimizer = make_optimizer("SGD", net.parameters());
      for (std::size_t index = 0; index < 50; ++index) {
        const int turn = (group.rank() + static_cast<int>(index / 3)) % group.size();
        const auto step = accel::DistributedSampler(turn, group.size(), order).step(index);
        for (const auto batch : step) ddp.backward(net.loss(batch.indices()), batch);
        if (step.size() == 0 && runs_empty_pass) ddp.backward(net.loss({}), 0);
        ddp.step(*optimizer);
      }
      const double apart = difference(snapshot(net), snapshot(alone));
      if (group.is_main()) MESSAGE("SyncBatchNorm on ", group.size(), " ranks differs from one process by ", apart);
      CHECK(apart < 1e-5);
      CHECK(net.norm->num_batches_tracked.item<int>() == 50);
    });
  }
}

TEST_CASE("every option and shape of a batch norm gives libtorch's outputs, gradients and statistics") {
  const nn::BatchNormOptions plain(3);
  for (const nn::BatchNormOptions& options : {plain, nn::BatchNormOptions(plain).affine(false).momentum(std::nullopt),
                                              nn::BatchNormOptions(plain).track_running_stats(false).eps(0.1)}) {
    for (const std::vector<std::int64_t>& shape : {std::vector<std::int64_t>{6, 3}, {6, 3, 4}}) {
      run(2, [&](Group& group) {
        Scalar model(group);
        auto ours = model.register_module("norm", accel::SyncBatchNorm(options));
        nn::BatchNorm1d theirs(options);
        model.to(accel::torch_device(group));
        Parallel ddp(group, model);
        for (std::uint64_t step = 0; step < 2; ++step) {
          const Tensor all = (values(shape, step) + 30).requires_grad_();
          const Tensor weights = values(shape, 9);
          const Tensor expected = theirs(all);
          (expected * weights).sum().backward();
          const auto part = [&](const Tensor& whole) {
            return whole.chunk(group.size())[static_cast<std::size_t>(group.rank())].detach();
          };
          const Tensor mine = part(all).to(model.weight.device()).requires_grad_();
          const Tensor found = ours->forward(mine);
          ((found.cpu() * part(weights)).sum() + model.loss(0).cpu()).backward();
          ddp.step([] {});
          CHECK(torch::allclose(found.cpu(), part(expected), 0, 1e-4));
          CHECK(torch::allclose(mine.grad().cpu(), part(all.grad()), 0, 1e-4));
        }
        CHECK(difference(snapshot(*ours), snapshot(*theirs)) < 1e-5);
        if (group.is_main())
          (void)std::dynamic_pointer_cast<accel::SyncBatchNormImpl>(ours->clone())
              ->forward(values(shape, 3).to(model.weight.device()));
        group.barrier();  // The copy has made no call.
      });
    }
  }
}

TEST_CASE("a rank with no batch follows the norms of two modules, whichever is stepping") {
  const auto statistics = [](int ranks) {
    Snapshot result;
    run(ranks, [&](Group& group) {
      nn::Sequential maker(accel::SyncBatchNorm(2), nn::Softplus());
      nn::Sequential critic(nn::ZeroPad1d(1), accel::SyncBatchNorm(4));
      const nn::ModuleList both(maker, critic);
      both.ptr()->to(accel::torch_device(group));
      Parallel first(group, maker);
      Parallel second(group, critic);
      for (Parallel* ddp : {&second, &first, &second, &first}) {
        both.ptr()->zero_grad();
        const Tensor input = values({5, 2}, 1).to(accel::torch_device(group));
        if (group.rank() == group.size() - 1) ddp->backward(critic->forward(maker->forward(input)).pow(3).mean(), 5);
        ddp->step([] {});
      }
      if (group.is_main()) result = snapshot(*both);
    });
    return result;
  };
  CHECK(difference(statistics(2), statistics(1)) == 0);
}

TEST_CASE("ranks at different batch norms get an error" * doctest::skip(on_gpu)) {
  check_throws<accel::Error>(
      [] {
        run(2, [](Group& group) {
          Scalar model(group);
          std::vector<std::shared_ptr<accel::SyncBatchNormImpl>> norms;
          for (const char* name : {"a", "b", "c"})
            norms.push_back(model.register_module(name, accel::SyncBatchNorm(2)));
          model.to(accel::torch_device(group));
          Parallel ddp(group, model);
          norms[group.is_main() ? 0 : 2]->forward(values({4, 2}, 1).to(model.weight.device())).sum().backward();
          ddp.step([] {});
        });
      },
      {"different SyncBatchNorm layers"});
}

}  // namespace test::in_torch
