// Units: their scopes, their order, and ranks that need them unequally. Each rank checks its own results.
#include "layered_run.hpp"

#include <accel/detail/base/clock.hpp>

namespace test::units {

using Run = LayeredRun<>;

TEST_CASE("ranks with fewer passes serve the others' gathers and reductions") {
  run_ranks(3, [](Group& group) {
    CHECK(Run(group, {.reproducible = true, .sharding = Sharding::weights}).train(0, 1) ==
          Run(group, {.reproducible = true}).train(0, 1));
  });
}

TEST_CASE("ranks that generate for different lengths, or not at all, serve the others until the model's end") {
  run_ranks(3, [](Group& group) {
    Run plain(group, {});
    const Floats encoder = plain.forward(0, 2);
    const Floats decoder = plain.forward(2, 5);
    Run run(group, {.sharding = Sharding::weights});
    const auto generate = [&](std::size_t batches, std::size_t tokens) {
      for (std::size_t batch = 0; batch < batches; ++batch) {
        CHECK(run.forward(0, 2) == encoder);
        for (std::size_t token = 0; token < tokens; ++token) CHECK(run.forward(2, 5) == decoder);
      }
    };
    generate(rank_of(group), 4 - rank_of(group));
    CHECK(group.all_reduce(1) == 3);
    group.main_first([&] { generate(1, 1); });
    if (group.rank() == 1) generate(1, 2);
  });
}

TEST_CASE("a steady step makes one ballot for each direction, and fetches no weights that are still in their slot") {
  run_ranks(2, [](Group& group) {
    std::vector<accel::Parameter> parameters(4, {.name = "p", .shape = {64}, .working_type = accel::DataType::f32});
    Ddp ddp(group, parameters,
            {.sharding = Sharding::weights, .units = {{"a", {0}}, {"b", {1}}, {"c", {2}}, {"d", {3}}}});
    accel::Sgd sgd(ddp);
    const std::size_t slots = Group::Device::host_memory && group.world().local_size < group.size() ? 3 : 2;
    for (int step = 0; step < 2; ++step) {
      const std::uint64_t before = calls_made(group);
      const auto pass = ddp.backward_pass();
      for (std::size_t unit = 0; unit < 4; ++unit) {
        const auto scope = ddp.use(unit);
        CHECK(calls_made(group) - before == ballot + std::min<std::size_t>(unit + slots, 4));
      }
      for (std::size_t unit = 4; unit-- > 0;) ((void)pass.use(unit), pass.ready(unit));
      ddp.step(sgd);
      CHECK(calls_made(group) - before ==
            2 * ballot + 4 + (4 - slots) + 4 + 2);  // Gathers, gathers, reductions, norm and record.
    }
  });
}

TEST_CASE("a unit that is used outside its scope or out of order is named, at any level") {
  for (const Sharding level : {Sharding::none, Sharding::weights}) {
    run_ranks(2, [&](Group& group) {
      Run run(group, {.sharding = level});
      Ddp& ddp = run.ddp;
      const auto refuses = [](FunctionRef<void()> action, std::initializer_list<std::string_view> parts) {
        check_throws<accel::UsageError>(action, parts);
      };
      refuses([&] { (void)ddp.weights(2); }, {"'p2' was used outside the scope of its unit 'first'", "ddp.use(0)"});
      refuses([&] { (void)ddp.use(5); }, {"there is no unit 5"});
      CHECK(ddp.weights(4) == ddp.weights(8));  // Tied across units, so in none.
      const auto pass = ddp.backward_pass();
      (void)ddp.use(0);
      {
        const auto scope = ddp.use(3);
        refuses([&] { (void)ddp.weights(6); }, {"reads 'p6' as bf16, not f32"});
        refuses([&] { (void)ddp.weights(3); }, {"'p3'", "'second'"});
        refuses([&] { (void)pass.grad(6); }, {"the gradient of 'p6'", "pass.use(3)"});
        refuses([&] { (void)ddp.use(4); }, {"use() came within the scope of the unit 'third'"});
        refuses([&] { ddp.step(run.optimizer); }, {"the end of the step came within the scope"});
        refuses([&] { ddp.sync_weights(); }, {"sync_weights() came within the scope"});
      }
      if (group.rank() == 1) refuses([&] { (void)ddp.use(1); }, {"rank 1", "forward pass", "'second' after 'third'"});
      (void)pass.use(1);
      if (group.rank() == 1) refuses([&] { (void)pass.use(3); }, {"rank 1", "backward pass", "'third' after 'second'"});
      refuses([&] { (void)pass.use(1); }, {"each once"});
      refuses([&] { (void)ddp.use(0); }, {"'first'", "after the step's last backward pass had begun"});
      refuses([&] { (void)ddp.shard_grad({1, 0, 1'000'000, 0}); }, {"'p1' is not in this rank's shard()"});
      ddp.finish();
      refuses([&] { (void)ddp.use(0); }, {"'first' was asked for while its weights were being updated"});
      ddp.apply(run.optimizer);
      CHECK(ddp.status().verdict == accel::Verdict::update);
    });
  }
}

TEST_CASE("a model that a level cannot shard is refused, on one rank too") {
  run_ranks(1, [](Group& group) {
    Model own = Model::zeros(group, {4});
    const accel::Parameter held{.name = "held", .shape = {4}, .working_type = accel::DataType::f32};
    const auto refuses = [&](const accel::Parameter& second, Sharding level, const Indices& unit,
                             std::string_view why) {
      check_throws<accel::UsageError>(
          [&] { const Ddp ddp(group, {held, second}, {.sharding = level, .units = {{"u", unit}}}); }, {why});
    };
    const auto changed = [](accel::Parameter parameter, FunctionRef<void(accel::Parameter&)> change) {
      return change(parameter), parameter;
    };
    refuses(held, Sharding::gradients, {}, "sharding gradients needs `units`");
    refuses(held, Sharding::none, {2}, "the unit 'u' has parameter 2");
    refuses(own.parameters[0], Sharding::weights, {1}, "'p0' has its own data");
    refuses(changed(held, [&](auto& p) { p.grad = own.data(); }), Sharding::gradients, {1}, "has its own grad");
    refuses(changed(held, [&](auto& p) { p.data = own.data(); }), Sharding::none, {}, "Give one or the other");
    refuses(changed(held, [](auto& p) { p.working_type = accel::DataType::i32; }), Sharding::none, {}, "not f32, f16");
    refuses(changed(held, [](auto& p) { p.tied_to = 1; }), Sharding::none, {}, "must be an earlier one");
    refuses(changed(held, [](auto& p) { p.tied_to = 0, p.shape = {5}; }), Sharding::none, {},
            "are tied, but they differ");
    refuses(changed(own.parameters[0], [](auto& p) { p.initial = Run::parameters()[0].initial; }), Sharding::none, {},
            "has `initial`");
  });
  run_ranks(2, [](Group& group) {
    const Run run(group, {.sharding = Sharding::gradients});
    Group twin = group.split(0);
    check_throws<accel::UsageError>([&] { const Run other(twin, {.sharding = Sharding::gradients}); },
                                    {"on different groups"});
  });
}

TEST_CASE("a call among only some ranks is refused while the others may need shards, and one among all serves them") {
  run_ranks(3, [](Group& group) {
    Group pair = group.split(group.rank() / 2);
    Group twin = group.split(0);
    Run run(group, {.sharding = Sharding::weights});
    if (group.is_main()) {
      (void)run.forward();
      check_throws<accel::UsageError>([&] { pair.barrier(); }, {"barrier at", "only some ranks of a sharded model"});
      check_throws<accel::UsageError>([&] { group.send(Floats(1), 2); }, {"send at", "call barrier() on the model's"});
    }
    CHECK(twin.all_reduce(1) == 3);
    CHECK(pair.all_reduce(1) == pair.size());
  });
}

TEST_CASE("a rank may keep a sharded model longer than the others, but is told when it uses it") {
  run_ranks(2, [](Group& group) {
    auto run = std::make_unique<Run>(group, accel::DataParallelOptions{.sharding = Sharding::weights});
    if (group.is_main()) run.reset();
    group.barrier();
    if (run) check_throws<accel::UsageError>([&] { (void)run->forward(); }, {"another rank had destroyed its model"});
  });
}

/// With no optimizer, whose making would be a collective call.
Ddp three_units(Group& group) {
  const std::vector<accel::Parameter> parameters(3, {.name = "p", .shape = {64}, .working_type = accel::DataType::f32});
  return {group, parameters, {.sharding = Sharding::weights, .units = {{"a", {0}}, {"b", {1}}, {"c", {2}}}}};
}

TEST_CASE("a model that follows one which an exception ended starts afresh") {
  run_ranks(2, [](Group& group) {
    const auto backward = [](Ddp& ddp) {
      const auto pass = ddp.backward_pass();
      for (std::size_t unit = 3; unit-- > 0;) (void)pass.use(unit);
    };
    const auto run_out_of_memory = [&] {
      Ddp ddp = three_units(group);
      backward(ddp);
      throw std::bad_alloc();
    };
    CHECK_THROWS_AS(run_out_of_memory(), std::bad_alloc);
    Ddp ddp = three_units(group);
    Floats note(1);
    group.is_main() ? group.send(note, 1) : group.receive(note, 0);
    if (group.is_main()) backward(ddp);
    ddp.finish();
    CHECK(ddp.status().count == 1);
  });
}

TEST_CASE("ranks that serve from the model's end have no deadline") {
  const auto body = [](Group& group) {
    Ddp ddp = three_units(group);
    if (!group.is_main()) return;
    (void)ddp.use(0);
    accel::detail::sleep_for(2.5);
  };
  CHECK_NOTHROW(run_ranks(2, body, 2));
}

TEST_CASE("a wholly frozen model is sharded beside one that is trained, and makes no step") {
  run_ranks(3, [](Group& group) {
    std::vector<accel::Parameter> parameters = Run::parameters();
    for (accel::Parameter& parameter : parameters) parameter.frozen = true;
    Ddp teacher(group, parameters, {.sharding = Sharding::weights, .units = Run::units()});
    Run student(group, {.sharding = Sharding::gradients});
    for (std::size_t pass = 0; pass < rank_of(group); ++pass) {
      const std::array scopes{teacher.use(1), student.ddp.use(1)};
      CHECK(read(group, teacher.weights(3), 9000) == student.weights(3));
    }
    CHECK(student.train(0, 1)[0] > 0);
    check_throws<accel::UsageError>([&] { teacher.finish(); }, {"all frozen makes no step"});
  });
}

TEST_CASE("weights in the program's own memory are current when the step returns, though they are in units") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {200'000});
    Ddp ddp(group, model.parameters, {.sharded = true, .units = {{"all", {0}}}});
    accel::Sgd sgd(ddp, {.lr = 1});
    for (int step = 1; step < 4; ++step) {
      const auto pass = ddp.backward_pass();
      {
        const auto scope = pass.use(0);
        model.backward(pass, {Floats(200'000, 1)});
      }
      ddp.step(sgd);
      CHECK(model.weights() == Floats(200'000, static_cast<float>(-step)));
    }
  });
}

TEST_CASE("whole tensors are dealt evenly, and their owners' changes reach all ranks") {
  for (const Sharding level : {Sharding::optimizer, Sharding::weights}) {
    run_ranks(3, [&](Group& group) {
      Run run(group, {.sharding = level, .whole_tensors = true});
      Floats owners(run.ddp.parameters().size());
      for (const accel::Slice& slice : run.ddp.shard().slices) {
        CHECK(slice.count == run.ddp.parameters()[slice.parameter].shape[0]);
        write(group, run.ddp.shard_weights(slice), Floats(slice.count, static_cast<float>(slice.parameter)));
        ++owners[slice.parameter];
      }
      group.all_reduce(owners);
      CHECK(owners == Floats{1, 1, 1, 1, 1, 0, 1, 0, 0, 0, 1});
      CHECK((run.ddp.shard().state_size > 8000 && run.ddp.shard().state_size < 18000));
      run.ddp.sync_weights();
      const auto scope = run.ddp.use(0);
      CHECK(run.weights(1) == Floats(17001, 1));
      CHECK(run.weights(2) == Floats(33, 2));
      CHECK(run.weights(8) == Floats(40, 4));
    });
  }
}

}  // namespace test::units
