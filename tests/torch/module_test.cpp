// What a module may hold, and what may happen to it once it is wrapped.
#include "support.hpp"

#include <sstream>
#include <utility>

namespace test::in_torch {

TEST_CASE("torch::load after wrapping is followed, and so is a trip through another type") {
  for (const torch::Dtype type : {torch::kFloat, torch::kBFloat16}) {
    run(2, [&](Group& group) {
      const torch::Device device = accel::torch_device(group);
      const auto trained = [&](bool loads) {
        const auto net = std::make_shared<Net>(
            device, NetOptions{.norm = true, .channels_last = true, .type = type, .key = loads ? 0U : 7U});
        Parallel ddp(group, net);
        if (loads) {
          std::stringstream file;
          torch::save(std::make_shared<Net>(device, NetOptions{.norm = true, .type = type, .key = 7}), file);
          torch::load(net, file);
        }
        accel::Sgd optimizer(ddp, {.lr = 0.1});
        train(ddp, *net, 0, 2, [&](auto&) { ddp.step(optimizer); });
        if (loads) net->head->to(torch::kDouble), net->head->to(type);
        train(ddp, *net, 2, 4, [&](auto&) { ddp.step(optimizer); });
        CHECK(net->conv->weight.is_contiguous(torch::MemoryFormat::ChannelsLast));
        return snapshot(*net);
      };
      CHECK(difference(trained(true), trained(false)) < (type == torch::kFloat ? 1e-5 : 1e-2));
    });
  }
}

TEST_CASE("tensors may swap their memory, but memory that the program keeps is never overwritten") {
  run(1, [](Group& group) {
    Scalar model(group);
    const Tensor other = model.register_parameter("other", torch::ones_like(model.weight));
    Parallel ddp(group, model);
    Tensor kept = model.weight.data();
    model.weight.set_data(other.data());
    other.set_data(std::exchange(kept, {}));
    ddp.sync_buffers();
    CHECK((model.value() == 1 && other.item<double>() == 0));

    kept = model.weight.data();
    model.weight.set_data(torch::full_like(kept, 5));
    check_throws<UsageError>([&] { ddp.sync_buffers(); }, {"'weight'", "still holds the old"});
    model.weight.set_data(kept);
    ddp.sync_buffers();
    CHECK(model.value() == 1);
  });
}

TEST_CASE("a change that cannot be followed is an error that names the tensor") {
  const auto refuses = [](FunctionRef<void(Net&)> change, std::initializer_list<std::string_view> parts) {
    run(1, [&](Group& group) {
      Net net(accel::torch_device(group), {.norm = true});
      Parallel ddp(group, net);
      change(net);
      check_throws<UsageError>([&] { ddp.step([] {}); }, parts);
      check_throws<UsageError>([&] { accel::save_weights(ddp, Scratch().path()); }, parts);
    });
  };
  refuses([](Net& net) { net.head->to(torch::kBFloat16); },
          {"'head.weight' has changed from Float [4, 16]", "BFloat16"});
  refuses([](Net& net) { net.norm->running_var.resize_(900).resize_(8); }, {"'norm.running_var'", "resized"});
  refuses([](Net& net) { net.replace_module("head", nn::Linear(16, 4)); }, {"'head.weight' has been replaced"});
  refuses([](Net& net) { net.register_buffer("late", torch::ones(1)); }, {"'late' has been added"});
  refuses([](Net& net) { net.unregister_module("norm"); }, {"'norm.weight' has been removed"});
}

TEST_CASE("a module or an optimizer that accel cannot take is refused by name") {
  run(1, [](Group& group) {
    const auto refuses = [&](FunctionRef<void(Scalar&)> add, std::initializer_list<std::string_view> parts) {
      Scalar model(group);
      add(model);
      check_throws<UsageError>([&] { const Parallel ddp(group, model); }, parts);
    };
    refuses([](Scalar& m) { m.register_parameter("wide", m.weight.detach().to(torch::kDouble)); },
            {"'wide' is Double [1]"});
    refuses([](Scalar& m) { m.register_parameter("twin", m.weight.detach()); }, {"'weight' and 'twin'"});
    refuses([](Scalar& m) { m.register_buffer("thin", m.weight.detach().to_sparse()); }, {"'thin' is sparse"});
    refuses([](Scalar& m) { m.register_buffer("far", torch::ones(1, torch::kMeta)); },
            {"'far' is on meta", "torch_device"});

    Scalar model(group);
    Parallel ddp(group, model);
    optim::SGD optimizer(std::vector{model.weight, torch::ones(3, torch::requires_grad())}, 1.0);
    check_throws<UsageError>([&] { ddp.step(optimizer); }, {"Float [3]", "each rank would train its own"});
  });
}

TEST_CASE("buffers of every type and layout reach all ranks, and come back from files") {
  const auto make = [](Group& group, int key) {
    auto model = std::make_shared<Scalar>(group);
    const Tensor numbers = (values({3, 5}, static_cast<std::uint64_t>(key)) * 3).round().to(accel::torch_device(group));
    for (const torch::Dtype type :
         {torch::kBool, torch::kChar, torch::kShort, torch::kInt, torch::kLong, torch::kHalf, torch::kBFloat16,
          torch::kDouble, torch::kComplexFloat, torch::kComplexDouble, torch::kFloat8_e4m3fn}) {
      model->register_buffer(c10::toString(type), numbers.to(type).t());
    }
    model->register_buffer("gaps", numbers.clone().slice(1, 0, 4, 2));
    model->register_buffer("nothing", numbers.new_empty({0, 2}));
    model->register_parameter("quantized", numbers.to(torch::kChar), false);
    return model;
  };
  const auto check_same = [](const nn::Module& found, const nn::Module& expected) {
    const Snapshot all = snapshot(expected);
    for (const auto& [name, tensor] : snapshot(found)) CHECK_MESSAGE(torch::equal(tensor, all.at(name)), name);
  };
  const Scratch folder;
  run(2, [&](Group& group) {
    const auto model = make(group, 1 + group.rank());
    Parallel ddp(group, model);
    check_same(*model, *make(group, 1));
    Checkpoints checkpoints(ddp, {.directory = folder / "run"});
    (void)checkpoints.resume();
    checkpoints.save();
    accel::save_weights(ddp, folder / "all.safetensors");
  });
  check_mentions(folder.read("all.safetensors"),
                 {R"("Bool":{"dtype":"BOOL","shape":[5,3])", R"("Short":{"dtype":"I16","shape":[5,3])"});
  for (const std::string from : {"resume", "run", "all.safetensors"}) {
    run(2, [&](Group& group) {
      const auto model = make(group, 9);
      Parallel ddp(group, model);
      from == "resume" ? (void)Checkpoints(ddp, {.directory = folder / "run"}).resume()
                       : (void)accel::load_weights(ddp, folder / from);
      check_same(*model, *make(group, 1));
    });
  }
}

}  // namespace test::in_torch
