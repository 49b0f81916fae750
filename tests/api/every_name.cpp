// Uses every public name as a released program may have. Add to this file, and never change what is in it: if it stops
// compiling or passing, so have users' programs. every_name.cu has the names that need CUDA.
#include <accel/ddp.hpp>

#include <doctest/doctest.h>

#include <cstdlib>
#include <ostream>
#include <string>
#include <vector>

#include "../support/scratch.hpp"

namespace {

using Group = accel::ProcessGroup<accel::Shm>;
using Floats = std::vector<float>;

struct OutsideHalf {
  std::uint16_t bits;
};

}  // namespace

template <>
struct accel::ElementTraits<OutsideHalf> : accel::ElementOf<accel::DataType::f16> {};

static_assert(ACCEL_VERSION_MAJOR * 10000 + ACCEL_VERSION_MINOR * 100 + ACCEL_VERSION_PATCH >= 100);
static_assert(accel::exit_stopped == 75 && accel::exit_other_rank_failed == 69);
static_assert(accel::Backend<accel::Shm> && accel::Device<accel::Cpu> && accel::Cpu::host_memory);
static_assert(accel::Element<OutsideHalf> && accel::data_type<OutsideHalf> == accel::DataType::f16);
static_assert(accel::View<std::string> && accel::WritableView<Floats> && accel::ElementView<accel::DeviceSpan<float>>);
static_assert(accel::size_of(accel::DataType::bf16) == 2 && accel::name_of(accel::DataType::i64) == "i64");
static_assert(accel::data_type<double> == accel::DataType::f64 && accel::data_type<int> == accel::DataType::i32 &&
              accel::data_type<std::uint8_t> == accel::DataType::u8);

template <class Base, class... Derived>
constexpr bool catches = (std::is_base_of_v<Base, Derived> && ...);
static_assert(catches<std::runtime_error, accel::Error> && catches<accel::JobError, accel::TimeoutError> &&
              catches<accel::Error, accel::UsageError, accel::MismatchError, accel::JobError, accel::NumericError,
                      accel::SystemError, accel::DeviceError>);

/// Compiled and not run, because these depend on how the process was started.
int start_as_a_program(int argc, char** argv) {
  if (const std::optional<accel::SageMaker> job = accel::SageMaker::detect()) {
    const std::vector<std::string> names = job->channels().empty() ? job->hyperparameters() : job->channels();
    const std::optional<double> rate = job->hyperparameter<double>(names.at(0));
    if (!rate || job->is_sharded("train")) {
      job->report_failure(job->channel("train") + job->model_dir() + job->output_dir() + job->checkpoint_dir());
    }
  }
  if (accel::offered_precision() == accel::DataType::bf16 || accel::output_is_terminal()) accel::join().barrier();
  const auto body = [](auto& group) { return group.rank(); };
  accel::launch_threads<accel::Nccl, accel::Shm>(body);
  return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv, body, {.timeout = 5});
}

TEST_CASE("values") {
  CHECK(static_cast<float>(accel::half(0.5F)) + static_cast<float>(accel::bfloat16(2)) == 2.5F);
  CHECK(accel::half(1).bits + accel::bfloat16(1).bits == 0x3C00 + 0x3F80);
  CHECK(accel::UsageError("why").message() == "why");

  // A seed means the same numbers for good.
  const accel::KeyedRandom random(accel::RandomKey{.seed = 1, .epoch = 2, .sample = 3, .site = 4});
  CHECK(random.bits(5) == 12010201571304999584U);
  CHECK(random.uniform(5) < 1);

  Floats values(4);
  const accel::AnyPointer pointer = values.data();
  CHECK((pointer && (pointer + 1).address == &values[1] && pointer.type == accel::DataType::f32));
  CHECK(accel::AnyPointer(values.data(), accel::DataType::f16).type == accel::DataType::f16);
}

TEST_CASE("a device") {
  const accel::Cpu cpu(accel::CpuOptions{.compute_worker = true, .communication_worker = false, .simd = true});
  accel::Buffer<double, accel::Cpu, accel::Memory::device> sums(cpu, 2);
  accel::PinnedBuffer<double, accel::Cpu> result(cpu, 1);
  accel::Cpu::Stream stream = cpu.make_stream(accel::StreamUse::compute);
  accel::Cpu::Event event = cpu.make_event();
  stream.zero(sums.data(), sizeof(double));
  stream.for_each(1, [&](std::size_t i) { sums.data()[i] += 2; });
  stream.reduce(3, [&](std::size_t) { return sums.data()[0]; }, sums.data() + 1);
  stream.copy(result.data(), sums.device_span().subspan(1, 1).data(), sizeof(double));
  stream.run([] {});
  stream.record(event);
  cpu.make_stream(accel::StreamUse::communication).wait(event);
  CHECK((event.done() && result.data()[0] == 6 && sums.size() == 2 && !sums.device_span().empty()));
  cpu.deallocate(cpu.allocate(8, accel::Memory::pinned), 8, accel::Memory::pinned);
  CHECK(accel::Cpu::name == "cpu");
}

TEST_CASE("collectives") {
  accel::launch_threads<accel::Shm>(
      2,
      [](Group& group) {
        const accel::World world = group.world();
        CHECK(world == accel::World{.rank = group.rank(), .size = 2, .local_rank = group.rank(), .local_size = 2});
        CHECK((group.size() == 2 && group.is_main() == (world.rank == 0) && Group::backend_name() == "shm"));
        group.set_stream(group.backend().device().make_stream());
        Group::Stream& stream = group.stream();
        Floats one{2};
        Floats two(2);
        group.all_reduce(one);
        group.all_reduce(one, accel::ReduceOp::mean, stream);
        group.all_reduce(Floats{3}, one, accel::ReduceOp::product);
        group.all_reduce(one, accel::DeviceSpan(two.data(), 1), accel::ReduceOp::min, stream);
        group.reduce(one, accel::ReduceOp::max, 1);
        group.reduce(one, accel::ReduceOp::sum, 1, stream);
        group.broadcast(one, 1);
        group.broadcast(one, 0, stream);
        group.all_gather(one, two);
        group.all_gather(one, two, stream);
        group.reduce_scatter(two, one);
        group.reduce_scatter(two, one, accel::ReduceOp::sum, stream);
        Group::Event event = group.device().make_event();
        stream.record(event);
        group.wait(event);
        group.synchronize(stream);
        group.synchronize();
        group.barrier();
        group.main_first([&] { group.copy(one, std::span(two).first(1)); });
        CHECK(group.to_host(two) == Floats{36, 18});
        CHECK(group.gather(one) == std::vector{one, one});
        CHECK(group.gather(one, 0).empty() != group.is_main());
        CHECK((group.any(group.is_main()) && group.all_reduce(1, accel::ReduceOp::sum) == 2));
      },
      accel::GroupOptions{.timeout = 120, .cpu = {}, .gpu = {}});
  CHECK(accel::join<accel::Shm>(accel::Membership{.rank = 0, .size = 1, .address = {}, .broadcast = {}}).size() == 1);
}

TEST_CASE("samplers") {
  using Positions = std::vector<std::size_t>;
  const accel::DistributedSampler sampler(0, 1,
                                          accel::SamplerOptions{.size = 10,
                                                                .global_batch = 4,
                                                                .micro_batch = 2,
                                                                .seed = 7,
                                                                .shuffle = true,
                                                                .drop_last = false,
                                                                .fixed_micro_batches = true});
  CHECK((sampler.steps_per_epoch() == 3 && sampler.options().seed == 7 && sampler.epoch(1).size() == 3));
  const accel::DistributedSampler::Steps steps = sampler.steps(0, 2);
  const accel::DistributedSampler::Step step = steps[1];
  CHECK((step.index() == 1 && step.epoch() == 0 && step.global_size() == 4 && step.size() == 2 && !step.empty()));
  CHECK((sampler.step(2).ends_epoch() && step.is_last()));
  const accel::DistributedSampler::Batch batch = step[1];
  const accel::DistributedSampler::Indices indices = batch.indices();
  CHECK((batch.is_last() && batch.is_fixed() && batch.size() == indices.size() && indices[0] == *indices.begin()));
  CHECK(Positions(indices) == Positions{9, 4});  // The same order for good, or resumed runs would repeat samples.
  CHECK(accel::torch_sampler_order(
            1, 2, accel::TorchSamplerOptions{.size = 3, .seed = 0, .epoch = 0, .shuffle = false, .drop_last = false}) ==
        Positions{1, 0});
}

TEST_CASE("evaluation") {
  accel::launch_threads(1, [](Group& group) {
    const accel::EvalShard shard = accel::eval_shard(group, 2, 1);
    const accel::EvalShard::Batches batches = accel::EvalShard(0, 1, 2, 1).batches();
    CHECK((batches.size() == 2 && batches[1].first() == 1 && batches[0].last() == 1));
    const Floats values{1, 2, 3, 4};
    const std::vector lengths{1, 2};
    CHECK(accel::gather_for_eval(group, shard, accel::Rows{values, 2})[1] == Floats{3, 4});
    CHECK(accel::gather_for_eval(group, shard, accel::Sequences{values, lengths, 2U},
                                 accel::GatherOptions{.root = 0})[0] == Floats{1});
    const accel::Gathered<std::string> all =
        accel::gather_for_eval(group, shard.indices(), std::vector<std::string>{"a", ""});
    CHECK((all.indices == shard.indices() && all.outputs[0] == "a"));
    accel::Metric metric{.sum = 1, .count = 1};
    metric.add(5, 2);
    CHECK(metric.over(group).mean() == 2);
  });
}

TEST_CASE("buckets and a scaler by themselves") {
  accel::launch_threads(1, [](Group& group) {
    Floats gradients(3);
    accel::GradientBuckets buckets(group,
                                   {{.name = "a", .shape = {1}, .grad = &gradients[0]},
                                    {.name = "b", .shape = {1}, .grad = &gradients[1]},
                                    {.name = "c", .shape = {1}, .grad = &gradients[2]}},
                                   accel::BucketOptions{.bytes = 1024,
                                                        .first_bytes = 1024,
                                                        .gradient_type = accel::DataType::f32,
                                                        .wire_type = accel::DataType::bf16,
                                                        .backward_order = {0, 1, 2}},
                                   accel::ReduceOp::sum);
    auto scaler = accel::LossScaler::dynamic(accel::LossScalerOptions{
        .start = 4, .growth = 2, .backoff = 0.5, .interval = 1, .floor = 1, .cap = 64, .patience = 3});
    buckets.begin_pass(accel::PassOptions{.last = true});
    *buckets.grad<float>(0) = scaler.scale();
    buckets.ready(0);
    buckets.ready(1, &gradients[1]);
    buckets.ready(2, group.stream());
    buckets.finish();
    const accel::GradientReport& report = buckets.report();
    CHECK((report.norm == 4 && report.finite && report.non_finite.empty() && report.unmarked.empty()));
    CHECK((scaler.update(report) && !scaler.stuck() && buckets.bucket_count() == 1));
    buckets.clear();
    const accel::LossScaler::State state = scaler.state();
    scaler.advance(false);
    scaler.restore(state);
    CHECK((scaler.scale() == 8 && state.scale == 8 && state.quiet_steps == 0 && state.dynamic));
    CHECK(accel::LossScaler::off().scale() == 1);
  });
}

TEST_CASE("schedules") {
  CHECK(accel::Schedule(0.5)(9) == 0.5);
  CHECK(accel::Schedule(accel::WarmupLinear{.peak = 1, .warmup = 2, .total = 4, .end = 0})(3) == 0.5);
  CHECK(accel::Schedule(accel::WarmupCosine{1, 2, 4, 0.25})(4) == 0.25);
  CHECK(accel::Schedule::tabulate(3, [](std::uint64_t k) { return static_cast<double>(k); })(7) == 2);
}

TEST_CASE("training and checkpoints") {
  const test::Scratch folder;
  accel::launch_threads(1, [&](Group& group) {
    float weight = 0;
    float statistic = 0;
    accel::half copy{};
    const accel::Parameter parameter{.name = "w",
                                     .shape = {1},
                                     .data = &weight,
                                     .grad = {},
                                     .working_copy = &copy,
                                     .frozen = false,
                                     .weight_decay = 0};
    const accel::Tensor buffer{.name = "s", .shape = {1}, .data = &statistic};
    accel::DataParallel<accel::Shm> ddp(group, {parameter},
                                        accel::DataParallelOptions{.scaler = accel::LossScaler::fixed(2),
                                                                   .clip_norm = 100,
                                                                   .loss = accel::LossKind::mean,
                                                                   .buckets = {},
                                                                   .buffers = {buffer},
                                                                   .sharded = true,
                                                                   .reproducible = true,
                                                                   .check_replicas_every = 10});
    accel::AdamW adam(ddp,
                      accel::AdamWOptions{.lr = 1, .beta1 = 0.9, .beta2 = 0.99, .epsilon = 1e-8, .weight_decay = 0});
    accel::Sgd sgd(ddp, accel::SgdOptions{.lr = 1, .momentum = 0, .weight_decay = 0});
    const accel::Shard& shard = ddp.shard();
    const accel::Slice slice = shard.slices.at(0);
    CHECK((slice.parameter == 0 && slice.offset == 0 && slice.count == 1 && slice.state < shard.state_size));
    CHECK((&ddp.group() == &group && ddp.parameters().size() == 1 && adam.learning_rate(0) == 1));

    const accel::DistributedSampler sampler(
        group, {.size = 1, .global_batch = 1, .micro_batch = 1, .fixed_micro_batches = true});
    accel::Checkpoints checkpoints(
        ddp, adam, accel::CheckpointOptions{.directory = folder / "a", .every = 1, .keep = 2, .stop_on_signals = true});
    Floats state(shard.state_size);
    auto scaler = accel::LossScaler::off();
    checkpoints.add(buffer);
    checkpoints.add("array", state);
    checkpoints.add("number", statistic);
    checkpoints.add("scaler", scaler);
    checkpoints.add_sharded("state", state);
    checkpoints.add_bytes("bytes", [] { return std::string(); }, [](std::string_view) {});
    CHECK(checkpoints.resume(sampler) == 0);
    CHECK(accel::Checkpoints(ddp, {.directory = folder / "b"}).resume() == 0);
    CHECK(accel::Checkpoints(group, {.directory = folder / "c"}).resume() == 0);

    const accel::BackwardPass<accel::Shm> first = ddp.backward_pass(sampler.step(0)[0]);
    first.count(2);
    first.loss(3.0);
    *first.grad<float>(0) -= *first.loss_scale();
    first.ready(0, ddp.grad<float>(0));
    CHECK(ddp.settled_status() == nullptr);
    accel::Optimizer<accel::Shm>& chosen = sgd;
    ddp.step(chosen);
    const accel::StepStatus& status = ddp.status(0);
    CHECK((status.step == 0 && status.updates == 0 && status.verdict == accel::Verdict::update && status.loss == 3 &&
           status.count == 2 && status.scale == 2 && status.norm == 1 && weight == 1));
    const accel::CheckpointOutcome outcome = checkpoints.after(sampler.step(0));
    CHECK((outcome.saved && !outcome.stopping && !checkpoints.interrupted()));

    const auto second = ddp.backward_pass({.last = false});
    second.count(&statistic);
    second.loss(&statistic);
    (void)second.loss_scale();
    second.ready(0, group.stream());
    ddp.request_skip();
    ddp.request_stop();
    ddp.finish();
    CHECK(ddp.status().skip_requested_by == ddp.status().stop_requested_by);
    CHECK(ddp.status().verdict == accel::Verdict::requested);
    ddp.apply(sgd);
    ddp.finish();
    CHECK(ddp.status().verdict == accel::Verdict::empty);
    ddp.discard();
    ddp.backward_pass().ready(0);
    ddp.finish();
    ddp.apply([&] { weight += 1; });
    ddp.sync_weights();
    ddp.sync_buffers();
    ddp.check_replicas();
    CHECK((ddp.stopping() && checkpoints.after(3).stopping && static_cast<float>(copy) == 2));
    checkpoints.save();
    checkpoints.save_to(folder / "best");
    static_assert(accel::Verdict::overflow != accel::Verdict::update && accel::LossKind::sum != accel::LossKind::mean);
  });
}

TEST_CASE("sub-groups and messages") {
  accel::launch_threads(2, [](Group& world) {
    Group host = world.split_by_host();
    Group alone = world.split(world.rank());
    Group group = world.split(0, -world.rank());
    CHECK((host.size() == 2 && alone.size() == 1 && group.rank() == 1 - world.rank()));

    const int other = 1 - group.rank();
    const std::vector<std::size_t> counts{1, 1};
    const Floats two{1, 2};
    Floats pair(2);
    Floats one(1);
    group.scatter(two, one);
    group.scatter(two, one, 1, group.stream());
    group.all_to_all(two, pair);
    group.all_to_all(two, pair, group.stream());
    group.all_to_all(two, counts, pair, counts);
    group.all_to_all(two, counts, pair, counts, group.stream());
    CHECK(pair == Floats(2, one[0]));

    const std::vector batch{accel::Transfer::send(two, other), accel::Transfer::receive(pair, other)};
    group.send_receive(batch);
    group.send_receive(batch, group.stream());
    group.is_main() ? group.send(one, 1) : group.receive(one, 0);
    group.is_main() ? group.send(one, 1, group.stream()) : group.receive(one, 0, group.stream());
    CHECK((pair == two && one[0] == 1));
  });
}

TEST_CASE("checkpoints of several models, and of each rank's state") {
  const test::Scratch folder;
  accel::launch_threads(1, [&](Group& group) {
    Floats weights(2);
    accel::DataParallel generator(group, {{"w", {1}, weights.data()}});
    accel::DataParallel critic(group, {{"w", {1}, &weights[1]}});
    accel::AdamW adam(generator);
    Floats state(critic.shard().state_size);
    accel::Checkpoints checkpoints(group, {.directory = folder.path()});
    checkpoints.add("generator", generator, adam);
    checkpoints.add("critic", critic);
    checkpoints.add_sharded("state", critic, state);
    std::size_t cursor = 0;
    checkpoints.add_per_rank("cursor", cursor);
    checkpoints.add_per_rank("array", state);
    checkpoints.add_per_rank("bytes", [] { return std::string(); }, [](const std::vector<std::string>&) {});
    CHECK(checkpoints.resume() == 0);
  });
}

TEST_CASE("overlap beside other groups") { CHECK(accel::BucketOptions{.always_overlap = true}.always_overlap); }
