// Collectives on tensors, evaluation, and the data loader.
#include "support.hpp"

namespace test::in_torch {

TEST_CASE("collectives take tensors of any layout, on the rank's device or the CPU") {
  run(3, [](Group& group) {
    const int ranks = group.size();
    for (const torch::Device device : {accel::torch_device(group), torch::Device(torch::kCPU)}) {
      const Tensor base = torch::arange(ranks * 4, device).view({ranks, 4});
      for (const torch::Dtype type :
           {torch::kFloat, torch::kDouble, torch::kHalf, torch::kBFloat16, torch::kInt, torch::kLong, torch::kByte}) {
        // Only rank 0's is row-major.
        const auto mine = [&] {
          return (group.is_main() ? base : base.t().contiguous().t()).add(group.rank()).to(type);
        };
        const Tensor sum = (base * ranks + ranks * (ranks - 1) / 2).to(type);
        Tensor tensor = mine();
        accel::all_reduce(group, tensor);
        CHECK(torch::equal(tensor, sum));
        accel::broadcast(group, tensor = mine(), ranks - 1);
        CHECK(torch::equal(tensor, (base + ranks - 1).to(type)));
        CHECK(torch::equal(accel::all_gather(group, mine()),
                           (base + torch::arange(ranks, device).view({-1, 1, 1})).to(type)));
        CHECK(torch::equal(accel::reduce_scatter(group, mine()), sum[group.rank()]));
      }
    }
    const Tensor loss = torch::full({}, group.rank(), torch::kFloat).requires_grad_();
    accel::all_reduce(group, loss, accel::ReduceOp::max);
    CHECK(loss.item<int>() == ranks - 1);
    check_throws<UsageError>([&] { accel::all_reduce(group, loss > 0); }, {"Bool []", "cannot be reduced"});
    check_throws<UsageError>([&] { accel::broadcast(group, Tensor()); }, {"undefined"});

    const std::vector<Tensor> all =
        accel::gather(group, torch::ones({group.rank(), 2}, accel::torch_device(group)) > 0);
    for (int rank = 0; rank < ranks; ++rank)
      CHECK(torch::equal(all.at(static_cast<std::size_t>(rank)), torch::ones({rank, 2}, torch::kBool)));
  });
}

TEST_CASE("evaluation gets each sample's tensor once and in order, ragged or not, also from a rank with none") {
  run(3, [](Group& group) {
    const auto output = [&](std::size_t sample) {
      return torch::full({static_cast<long>(sample), 2}, static_cast<long>(sample), accel::torch_device(group));
    };
    const accel::EvalShard shard = accel::eval_shard(group, 5, 3);
    std::vector<Tensor> ragged;
    std::vector<Tensor> sums;
    for (const std::size_t sample : shard.indices())
      ragged.push_back(output(sample)), sums.push_back(output(sample).sum(0));
    const std::vector<Tensor> all = accel::gather_for_eval(group, shard, ragged);
    REQUIRE(all.size() == 5);
    for (std::size_t sample = 0; sample < 5; ++sample) CHECK(torch::equal(all[sample], output(sample).cpu()));

    const Tensor rows = sums.empty() ? Tensor() : torch::stack(sums);
    const Tensor squares = torch::arange(5).pow(2).view({5, 1}).expand({5, 2});
    CHECK(torch::equal(accel::gather_for_eval(group, shard, rows), squares));
    CHECK(accel::gather_for_eval(group, shard, rows, {.root = 0}).size(0) == (group.is_main() ? 5 : 0));
    CHECK(torch::equal(torch::stack(accel::gather_for_eval(group, shard.indices(), rows).outputs), squares));
    if (group.size() == 1) return;
    const Tensor padded = torch::zeros({std::ssize(shard.indices()), 1 + group.rank()});
    check_throws<UsageError>([&] { (void)accel::gather_for_eval(group, shard, padded); },
                             {"Float [1]", "Float [2]", "ragged"});
  });
}

/// Sample i is i.
struct Numbers : torch::data::datasets::Dataset<Numbers, std::size_t> {
  std::size_t get(std::size_t index) override { return index; }
  [[nodiscard]] std::optional<std::size_t> size() const override { return order.size; }
};

TEST_CASE("each loop over libtorch's loader has the sampler's next epoch, from a resumed step on") {
  const accel::DistributedSampler sampler(1, 2, {.size = 23, .global_batch = 6});
  const auto loader = torch::data::make_data_loader(Numbers(), accel::TorchSampler(sampler, 2),
                                                    torch::data::DataLoaderOptions().workers(2));
  std::size_t step = 2;
  for (const std::size_t end : {4U, 8U, 12U}) {
    for (const std::vector<std::size_t>& batch : *loader)
      CHECK(batch == std::vector<std::size_t>(sampler.step(step++)[0].indices()));
    CHECK(step == end);
  }
  const auto begin = [](const accel::DistributedSampler& one, std::size_t batch_size) {
    (void)*torch::data::make_data_loader(Numbers(), accel::TorchSampler(one), batch_size)->begin();
  };
  check_throws<UsageError>([&] { begin(sampler, 3); }, {"batch_size of 3"});
  check_throws<UsageError>([&] { begin({1, 2, order}, 1); }, {"step 2 has 0 batches", "TorchLoader"});
}

TEST_CASE("a TorchLoader gives a rank's batches across epochs, however many a step has") {
  for (const std::size_t workers : {0U, 2U}) {
    const accel::DistributedSampler sampler(1, 2, {.size = 23, .global_batch = 11, .micro_batch = 2});
    accel::TorchLoader loader(Numbers(), sampler, 2, torch::data::DataLoaderOptions().workers(workers));
    for (const auto step : sampler.steps(2, 11)) {
      for (const auto batch : step) CHECK(loader.next() == std::vector<std::size_t>(batch.indices()));
    }
  }
  check_throws<UsageError>([] { const accel::TorchLoader loader(Numbers(), {0, 1, {.size = 9, .global_batch = 3}}); },
                           {"23 samples", "size is 9"});
}

}  // namespace test::in_torch
