#include "worker.hpp"

#include "../common/host.hpp"
#include "../sweep/accel_engine.hpp"
#include "../sweep/timer.hpp"
#include "kernels.hpp"

#include <accel/ddp.hpp>
#include <accel/detail/control/job.hpp>

#ifdef ACCEL_WITH_NCCL
#include <accel/detail/comm/nccl/network.hpp>
#endif

namespace bench::cluster {
namespace {

template <class Device>
Outcome measure_device(const Device& device, const Order& order) {
  // A CPU's collectives are timed on sizes that its cache would hold.
  const std::size_t bytes = Device::host_memory ? std::size_t{64} << 20U : order.bytes;
  const std::size_t items = order.bytes / 1024;
  accel::Buffer<std::uint64_t, Device> from(device, bytes / 8);
  accel::Buffer<std::uint64_t, Device> to(device, from.size());
  accel::PinnedBuffer<int, Device> wrong(device, 2);
  auto stream = device.make_stream();
  auto event = device.make_event();
  const auto wait = [&] {
    for (stream.record(event); !event.done();) (void)::sched_yield();
  };
  const auto billions_a_second = [&](double amount, const auto& work) {
    work();
    wait();
    const double start = now();
    for (double done = amount;; done += amount) {
      work();
      wait();
      if (now() - start >= order.seconds) return done / (now() - start) * 1e-9;
    }
  };

  stream.for_each(from.size(), WritePattern{from.data()});
  const double memory =
      billions_a_second(2 * static_cast<double>(bytes), [&] { stream.copy(to.data(), from.data(), bytes); });
  stream.for_each(to.size(), CheckPattern{to.data(), wrong.data()});
  const volatile float one = 1;
  const double arithmetic = billions_a_second(MultiplyAdd::operations * static_cast<double>(items),
                                              [&] { stream.for_each(items, MultiplyAdd{one, wrong.data() + 1}); });
  if (wrong.data()[0] != 0) return {Fault::wrong_result, "a copy in its memory differs from the original"};
  if (wrong.data()[1] != 0) return {Fault::wrong_result, "its arithmetic gave a wrong sum"};
  return {.figures = {memory, arithmetic}};
}

/// Bound to its core for this alone, since between hosts a rank has several threads.
Outcome measure_core(const Order& order, const Worker& worker) {
  const std::vector<int> cores = allowed_cores();
  bind_to_cores({cores[static_cast<std::size_t>(worker.device) % cores.size()]});
  Outcome outcome = measure_device(accel::Cpu(), order);
  bind_to_cores(cores);
  return outcome;
}

/// Through all_reduce_perf's own loop and check. The slowest rank's time counts.
Outcome measure_collectives(Engine& engine, const Site& site, const Order& order) {
  const TimerOptions options{
      .iterations = 2, .warm_ups = 0, .average = 3, .min_seconds = order.seconds, .in_place_only = true};
  Outcome outcome;
  for (const Collective collective : {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter}) {
    CollectiveTimer timer(options, collective, order.bytes, engine, site);
    timer.prepare(DataType::f32, ReduceOp::sum);
    const Row row = timer.measure(engine, DataType::f32, ReduceOp::sum, 0, order.bytes);
    if (const std::size_t wrong = row.timings[1]->wrong.value_or(0); wrong != 0)
      return {Fault::wrong_result, cat(traits_of(collective).name, " gave ", counted(wrong, "wrong element"))};
    if (site.rank == 0) outcome.figures.push_back(row.busbw(*row.timings[1]));
    if (order.test != Test::host) break;
  }
  return outcome;
}

template <class B>
Reply measure_in_job(const Order& order, const Worker& worker) {
  // The agent ends a trial that hangs, so that both sides call it that.
  accel::detail::JoinRequest request{order.first_rank, order.ranks, order.address, order.job_id, 2 * order.timeout};
  request.address_may_be_stale = true;
  request.interface = worker.interface;
  request.host_number = order.host;
  Reply reply;
  auto body = [&](accel::ProcessGroup<B>& group) {
    AccelEngine engine(group, group);
    reply.outcome = measure_collectives(engine, {group.rank(), group.size(), "", !B::Device::host_memory}, order);
#ifdef ACCEL_WITH_NCCL
    if (B::Device::host_memory || order.test == Test::host || group.world().local_rank != 0) return;
    const auto network = accel::detail::find_nccl_network(Environment::current().text("NCCL_NET").value_or(""));
    reply.idle_efa = as_clause(accel::detail::unused_efa_warning(network, "it"));
#endif
  };
  accel::detail::run_rank<B>(std::make_shared<accel::detail::Job>(std::move(request)), {.gpu = worker.device}, body);
  return reply;
}

}  // namespace

std::vector<Candidate> backends() {
  using accel::detail::candidate;
  return {candidate<accel::Nccl>(), candidate<accel::Shm>(), candidate<accel::Gloo>()};
}

void add_library_versions(std::map<std::string, std::string>& versions) {
  versions["accel"] = cat(ACCEL_VERSION_MAJOR, '.', ACCEL_VERSION_MINOR, '.', ACCEL_VERSION_PATCH);
#ifdef ACCEL_WITH_NCCL
  versions["NCCL"] = nccl_version_text(loaded_nccl_version());
  versions["CUDA"] = cat(CUDART_VERSION / 1000, '.', CUDART_VERSION % 1000 / 10);
#endif
}

Reply carry_out(const Order& order, const Worker& worker) {
#ifdef ACCEL_WITH_NCCL
  if (worker.backend == "nccl") {
    if (order.test == Test::devices) return {measure_device(accel::Cuda(worker.device), order)};
    return measure_in_job<accel::Nccl>(order, worker);
  }
#endif
  if (order.test == Test::devices) return {measure_core(order, worker)};
#ifdef ACCEL_WITH_GLOO
  if (worker.backend == "gloo") return measure_in_job<accel::Gloo>(order, worker);
#endif
  return measure_in_job<accel::Shm>(order, worker);
}

}  // namespace bench::cluster
