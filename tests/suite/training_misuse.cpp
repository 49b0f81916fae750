#include "training.hpp"

#include <support/variable.hpp>

namespace test::training_misuse {

using accel::DataType;
using accel::LossScaler;
using accel::UsageError;
using Parts = std::initializer_list<std::string_view>;
using Parameters = std::vector<accel::Parameter>;
using Options = accel::DataParallelOptions;
using Edit = FunctionRef<void(Parameters&, Options&)>;

void check_refused(FunctionRef<void()> action, Parts parts) { check_throws<UsageError>(action, parts); }

/// Sets up a model of [100, 8] and [8] after `edit`.
void set_up(Group& group, Edit edit) {
  Model model = Model::zeros(group, {808, 808});
  model.parameters[0].shape = {100, 8};
  model.parameters[1].shape = {8};
  Options options;
  edit(model.parameters, options);
  const Ddp ddp(group, model.parameters, options);
}

TEST_CASE("ranks with different models or options are all told the first difference") {
  run_ranks(3, [](Group& group) {
    const auto check = [&](Edit on_rank_1, Parts parts) {
      const auto edit = [&](Parameters& p, Options& o) {
        if (group.rank() == 1) on_rank_1(p, o);
      };
      check_throws<accel::MismatchError>([&] { set_up(group, edit); }, parts);
    };
    check([](Parameters& p, Options&) { p[0].shape = {101, 8}; },
          {"rank 0: parameter 0 is 'p0' [100, 8]", "rank 1: parameter 0 is 'p0' [101, 8]", "training_misuse.cpp:"});
    check([](Parameters& p, Options&) { std::swap(p[0], p[1]); }, {"'p0' [100, 8]", "parameter 0 is 'p1' [8]"});
    check([](Parameters& p, Options&) { p[0].shape = {8, 100}; }, {"[8, 100]"});
    check([](Parameters& p, Options&) { p.pop_back(); }, {"rank 0: parameter 1 is 'p1'"});
    check([](Parameters& p, Options&) { p[1].frozen = true; }, {"'p1'", "frozen"});
    check([](Parameters& p, Options&) { p[1].weight_decay = 0; }, {"'p1'", "weight decay 0"});
    check([](Parameters&, Options& o) { o.buckets.bytes = 64; }, {"bucket"});
    check([](Parameters&, Options& o) { o.buckets.wire_type = DataType::bf16; }, {"sent as bf16"});
    check([](Parameters&, Options& o) { o.buckets.backward_order = {0, 1}; }, {"backward order"});
    check([](Parameters&, Options& o) { o.buffers = {{"mean", {0}}}; }, {"buffer 'mean' [0]"});
    check([](Parameters&, Options& o) { o.clip_norm = 2; }, {"clip_norm 2"});
    check([](Parameters&, Options& o) { o.scaler = LossScaler::dynamic(); }, {"loss scale 65536"});
    check([](Parameters&, Options& o) { o.loss = accel::LossKind::mean; }, {"the loss is a mean"});

    Model model = Model::zeros(group, {1});
    Ddp ddp(group, model.parameters);
    check_throws<accel::MismatchError>([&] { accel::AdamW(ddp, {.lr = group.rank() == 2 ? 0.5 : 0.25}); },
                                       {"the optimizer", "rank 0: learning rate 0.25", "rank 2: learning rate 0.5"});
    check_throws<accel::MismatchError>([&] { accel::AdamW(ddp, {.beta2 = group.is_main() ? 0.99 : 0.98}); },
                                       {"the optimizer", "0.99", "0.98"});
  });
}

TEST_CASE("two models may take turns with one array of gradients, and nothing else may lie in it") {
  run_ranks(1, [](Group& group) {
    Model first = Model::zeros(group, {4});
    Model second = Model::zeros(group, {4, 4});
    DeviceBuffer<float> gradients(group.device(), 8);
    first.parameters[0].grad = gradients.data();
    second.parameters[1].grad = gradients.data() + 3;
    Ddp one(group, first.parameters);
    Ddp other(group, second.parameters);
    (void)one.backward_pass();
    check_refused([&] { (void)other.backward_pass(); }, {"gradients in the same memory"});
    one.step([] {});
    (void)other.backward_pass();
    check_refused([&] { Ddp(group, {{"teacher", {1}, gradients.data() + 6}}); },
                  {"'teacher' [1] runs into that of another model's 'p1' [4]"});
  });
}

TEST_CASE("a bad description of a model is refused, with the tensor's name") {
  run_ranks(1, [](Group& group) {
    const auto check = [&](Edit edit, Parts parts) { check_refused([&] { set_up(group, edit); }, parts); };
    check([](Parameters& p, Options&) { p.clear(); }, {"none of the 0 parameters"});
    check([](Parameters& p, Options&) { p[0].frozen = p[1].frozen = true; }, {"none of the 2 parameters"});
    check([](Parameters& p, Options&) { p[1].data = {}; }, {"'p1' [8] has no data"});
    check([](Parameters& p, Options&) { p[1].shape = {static_cast<std::size_t>(-8)}; }, {"'p1'", "negative"});
    check([](Parameters& p, Options&) { p[1].data = p[0].data + 799; }, {"'p0' [100, 8] runs into", "'p1' [8]"});
    check([](Parameters& p, Options&) { p[1].data = p[0].data; }, {"'p0'", "'p1'", "tied"});
    check([](Parameters& p, Options&) { p[1].grad = p[1].data; }, {"'p1' [8] runs into"});
    const auto frozen_at = [](Parameters& p, accel::AnyPointer data) { p.push_back({"ice", {8}, data, {}, {}, true}); };
    check([&](Parameters& p, Options&) { frozen_at(p, (p[1].grad = p[1].data + 8) + 7); },
          {"'p1' [8] runs into", "'ice'"});
    check([&](Parameters& p, Options&) { frozen_at(p, p[0].data + 400); }, {"'p0' [100, 8] runs into", "'ice'"});
    check([](Parameters& p, Options& o) { o.buffers = {{"mean", {3}, (p[1].grad = p[1].data + 8) + 7}}; },
          {"'p1' [8] runs into", "the buffer 'mean' [3]"});
    set_up(group, [&](Parameters& p, Options& o) {  // Views of what is never written are harmless.
      frozen_at(p, p[1].data + 8);
      o.buffers = {{"view", {3}, p[1].data + 10}};
    });
    check([](Parameters& p, Options&) { p[1].grad = {(p[1].data + 8).address, DataType::f16}; },
          {"'p1' is f16", "'p0' is f32"});
    check([](Parameters& p, Options&) { p[1].working_copy = p[1].data + 8; }, {"'p1'", "working copy in f32"});
    check([](Parameters& p, Options&) { p[1].weight_decay = -1; }, {"'p1' has weight_decay -1"});
    check([](Parameters&, Options& o) { o.buffers = {{"mean", {3}}}; }, {"'mean' [3] has no data"});
    check([](Parameters&, Options& o) { o.buckets.bytes = 0; }, {"0 bytes"});
    check([](Parameters&, Options& o) { o.buckets.gradient_type = DataType::f64; }, {"f64", "f32, f16 or bf16"});
    check([](Parameters&, Options& o) { o.buckets.wire_type = DataType::u8; }, {"wire_type is u8"});
    for (const Indices& order : {Indices{0}, {1, 1}, {0, 2}}) {
      check([&](Parameters&, Options& o) { o.buckets.backward_order = order; }, {"backward_order", "0 to 1 once"});
    }
    for (const double limit : {0.0, -1.0, static_cast<double>(not_a_number)}) {
      check([&](Parameters&, Options& o) { o.clip_norm = limit; }, {"clip_norm is", "above 0"});
    }
  });
}

TEST_CASE("bad settings of scaler, schedule and optimizer are refused, with their values") {
  check_refused([] { LossScaler::fixed(0); }, {"start 0"});
  check_refused([] { LossScaler::fixed(infinity); }, {"start inf"});
  check_refused([] { LossScaler::dynamic({.start = 1, .floor = 2}); }, {"start 1, floor 2"});
  check_refused([] { LossScaler::dynamic({.cap = 8}); }, {"start 65536", "cap 8"});
  check_refused([] { LossScaler::dynamic({.growth = 0.5}); }, {"growth 0.5"});
  check_refused([] { LossScaler::dynamic({.backoff = 1}); }, {"backoff 1"});
  check_refused([] { LossScaler::dynamic({.interval = 0}); }, {"interval 0"});
  check_refused([] { accel::Schedule(-1.0); }, {"learning rate is -1"});
  check_refused([] { accel::Schedule(accel::WarmupLinear{.peak = 1}); }, {"total of 0"});
  check_refused([] { accel::Schedule::tabulate(2, [](std::uint64_t) { return not_a_number; }); }, {"rate is nan"});
  run_ranks(1, [](Group& group) {
    Model model = Model::zeros(group, {2});
    Ddp ddp(group, model.parameters);
    check_refused([&] { accel::AdamW(ddp, {.beta1 = 1}); }, {"beta1 is 1"});
    check_refused([&] { accel::AdamW(ddp, {.epsilon = 0}); }, {"epsilon is 0"});
    check_refused([&] { accel::AdamW(ddp, {.weight_decay = -1}); }, {"weight_decay is -1"});
    check_refused([&] { accel::Sgd(ddp, {.momentum = -0.5}); }, {"momentum is -0.5"});
    check_refused([&] { Buckets(group, model.parameters, {}, accel::ReduceOp::max); }, {"mean or a sum, not max"});

    model.parameters[0].data.type = DataType::f16;
    Ddp in_half(group, model.parameters, {.buckets = {.gradient_type = DataType::f16}});
    check_refused([&] { (void)accel::Sgd(in_half); }, {"'p0' has f16 weights", "working_copy"});
    in_half.finish();
    check_refused([&] { in_half.apply([] {}); }, {"underflow in f16"});
    accel::Sgd optimizer(ddp);
    check_refused([&] { in_half.apply(optimizer); }, {"another DataParallel"});
  });
}

TEST_CASE("GradientBuckets refuses calls out of turn, and says who made them") {
  run_ranks(2, [](Group& group) {
    const std::string who = "rank " + std::to_string(group.rank()) + " of 2";
    Model model = Model::zeros(group, {4, 4, 4});
    model.parameters[2].frozen = true;
    Buckets buckets(group, model.parameters);
    check_refused([&] { buckets.ready(0); }, {who, "'p0'", "outside a backward pass"});
    check_refused([&] { (void)buckets.report(); }, {who, "before the first finish()"});
    check_refused([&] { buckets.clear(); }, {who, "after finish()"});
    check_refused([&] { (void)buckets.grad(2); }, {who, "'p2' is frozen"});
    check_refused([&] { (void)buckets.grad<accel::half>(0); }, {who, "'p0' is f32, not f16"});
    buckets.begin_pass();
    buckets.ready(0);
    check_refused([&] { buckets.ready(0); }, {who, "'p0' was marked ready twice"});
    check_refused([&] { buckets.ready(3); }, {who, "no parameter 3", "0 to 2"});
    check_refused([&] { buckets.ready(1, buckets.grad(0)); }, {who, "'p1' is no longer where", "zero_grad()"});
    check_refused([&] { buckets.ready(1, nullptr); }, {who, "'p1' is no longer where"});
    check_refused([&] { buckets.begin_pass(); }, {who, "after the step's last", ".last = false"});
    buckets.finish();
    check_refused([&] { buckets.ready(1); }, {who, "outside a backward pass"});
    check_refused([&] { buckets.begin_pass(); }, {who, "Call clear()"});
    check_refused([&] { buckets.finish(); }, {who, "Call clear()"});
  });
}

TEST_CASE("DataParallel refuses calls out of turn, and the step still comes out right") {
  run_ranks(2, [](Group& group) {
    const std::string who = "rank " + std::to_string(group.rank()) + " of 2";
    Model model = Model::zeros(group, {1});
    Ddp ddp(group, model.parameters, {.loss = accel::LossKind::mean});
    accel::Sgd optimizer(ddp, {.lr = 1});
    check_refused([&] { ddp.apply(optimizer); }, {who, "apply() is out of turn"});
    check_refused([&] { ddp.discard(); }, {who, "discard() is out of turn"});
    check_refused([&] { (void)ddp.status(); }, {who, "no status of age 0 after 0 steps"});

    const Pass first = ddp.backward_pass({.last = false});
    check_refused([&] { first.count(-1); }, {who, "counted -1"});
    first.count(3);
    first.loss(1.0);
    check_refused([&] { first.count(3); }, {who, "count() was called twice"});
    check_refused([&] { first.loss(1.0); }, {who, "loss() was called twice"});
    check_refused([&] { ddp.finish(); }, {who, "never read loss_scale()"});
    model.add(first.grad(0), read(group, first.loss_scale(), 1));

    const Pass second = ddp.backward_pass();
    check_refused([&] { first.ready(0); }, {who, "after the next pass"});
    (void)second.loss_scale();
    check_refused([&] { second.count(2); }, {who, "Call count() before it"});
    ddp.finish();
    check_refused([&] { (void)second.grad(0); }, {who, "after the next pass or the step"});
    check_refused([&] { (void)ddp.backward_pass(); }, {who, "backward_pass() is out of turn"});
    check_refused([&] { ddp.finish(); }, {who, "finish() is out of turn"});
    check_refused([&] { (void)ddp.status(3); }, {who, "age 3"});
    ddp.apply(optimizer);
    CHECK(model.weights() == Floats{-0.75});
  });
}

TEST_CASE("loss scaling that the model ignores is an error") {
  run_ranks(1, [](Group& group) {
    Model model = Model::zeros(group, {1});
    Ddp ddp(group, model.parameters, {.scaler = LossScaler::dynamic()});
    ddp.backward_pass({.last = false}).count(0);
    const Pass pass = ddp.backward_pass();
    check_refused([&] { ddp.finish(); }, {"no pass has read loss_scale()"});
    (void)pass.loss_scale();
    ddp.finish();
  });
}

TEST_CASE("a veto on one rank alone is an error, not a silent drift") {
  const auto body = [](Group& group) {
    Model model = Model::zeros(group, {1});
    Ddp ddp(group, model.parameters);
    accel::Sgd optimizer(ddp);
    for (int step = 0; step < 2; ++step) {
      model.backward(ddp.backward_pass(), {{1}});
      ddp.finish();
      group.is_main() ? ddp.apply(optimizer) : ddp.discard();
    }
    group.synchronize();
  };
  check_throws<accel::MismatchError>([&] { run_ranks(2, body); }, {"a veto", "a gradient bucket"});
}

TEST_CASE("an update that threw may be tried again, and finds the same gradients") {
  run_ranks(2, [](Group& group) {
    auto weight = to_device(group, Floats{0});
    Ddp ddp(group, {{"weight", {1}, weight.data()}}, {.scaler = accel::LossScaler::fixed(32)});
    const Pass pass = ddp.backward_pass();
    write(group, pass.grad(0), read(group, pass.loss_scale(), 1));
    pass.ready(0);
    ddp.finish();
    CHECK_THROWS_AS(ddp.apply([] { throw std::bad_alloc(); }), std::bad_alloc);
    ddp.apply([&] { CHECK(read(group, ddp.grad(0), 1) == Floats{1}); });
  });
}

TEST_CASE("a skip that is asked for in the middle of a pass skips that step") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1});
    Ddp ddp(group, model.parameters, {.scaler = LossScaler::fixed(4), .loss = accel::LossKind::mean});
    accel::Sgd optimizer(ddp, {.lr = 1});
    for (int step = 0; step < 2; ++step) {
      const Pass pass = ddp.backward_pass();
      if (step == 0 && group.rank() == 1) {
        pass.count(8);
        ddp.request_skip();
      } else {
        model.backward(pass, {{1}}, 8);
      }
      ddp.step(optimizer);
      CHECK(ddp.status().verdict == (step == 0 ? accel::Verdict::requested : accel::Verdict::update));
    }
    CHECK(model.weights() == Floats{-1});
  });
}

TEST_CASE("ACCEL_CHECK_GRADIENTS names a gradient that is written after it was marked, on one rank too") {
  const Variable checks("ACCEL_CHECK_GRADIENTS", "1");
  for (const int ranks : {1, 2}) {
    run_ranks(ranks, [](Group& group) {
      Model model = Model::zeros(group, {32, 32, 32});
      model.parameters[2].data = model.data(0);
      Ddp ddp(group, model.parameters, {.buckets = {.bytes = 128}, .sharded = true});
      accel::Sgd optimizer(ddp, {.lr = 1});
      model.backward(ddp.backward_pass({.last = false}), {Floats(32, 1), Floats(32, 1), Floats(32, 1)});
      model.backward(ddp.backward_pass(), {Floats(32, 1), Floats(32, 1), Floats(32, 1)});
      group.barrier();
      ddp.step(optimizer);
      CHECK(model.weights(0) == Floats(32, -2));

      model.backward(ddp.backward_pass(), {Floats(32, 1), Floats(32, 1)});
      model.add(ddp.grad(1), {1});
      check_refused([&] { ddp.step(optimizer); }, {"'p1' was written after it was marked ready"});
    });
  }
}

}  // namespace test::training_misuse
