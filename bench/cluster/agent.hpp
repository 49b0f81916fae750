/// @file
/// A task's agent: it says what its host is, and has its workers carry out the coordinator's orders.
#pragma once

#include "child.hpp"
#include "meeting.hpp"
#include "messages.hpp"
#include "versions.hpp"
#include "worker.hpp"

#include <accel/detail/launch/plan.hpp>

#include <memory>
#include <vector>

namespace bench::cluster {

class Agent {
 public:
  Agent(const Meeting& meeting, const Settings& settings, Connection& coordinator)
      : meeting_(meeting), settings_(settings), coordinator_(coordinator) {}

  /// Returns the check's status.
  int run() {
    send(coordinator_, introduce());
    for (double patience = settings_.timeout;;) {
      Stopwatch clock;
      const auto order = receive<Order>(coordinator_, clock, patience + 3 * agent_margin);
      if (!order) {
        throw accel::JobError(
            cat("task 0, which leads the check on ", meeting_.host_of(0).name,
                coordinator_.open() ? ", has stopped answering." : ", has ended or has given this host up."));
      }
      if (order->is_last) return stop_workers(), order->status;
      patience = order->timeout;
      if (order->workers > 0) send(coordinator_, pass_on(*order));
    }
  }

 private:
  Introduction introduce() {
    const auto env = Environment::current();
    const accel::detail::Host& own = meeting_.host_of(meeting_.info.task());
    Introduction mine{{.name = env.text("SLURMD_NODENAME").value_or(own.name), .versions = host_versions()}};
    mine.host.machine = line_of("/proc/sys/kernel/random/boot_id");
    mine.shown = env.text("CUDA_VISIBLE_DEVICES").value_or("");
    add_library_versions(mine.host.versions);
    try {
      const auto choice = choose_backend(backends(), env, meeting_.has_many_hosts(), meeting_.info.cpu_only);
      backend_ = choice.backend;
      mine.host.gpus = choice.inventory.gpus;
      if (mine.host.gpus) mine.host.versions["GPU"] = choice.inventory.model;
      mine.host.model = mine.host.versions[mine.host.gpus ? "GPU" : "CPU"];
      visible_ = choice.inventory.devices;
      const int devices = devices_of_task(choice.inventory);
      require(!mine.host.gpus || devices <= visible_, "it was asked to test ", devices, " GPUs, but sees ", visible_,
              '.');
      workers_.resize(static_cast<std::size_t>(devices));
      mine.host.devices = workers_.size();
      mine.host.visible = static_cast<std::size_t>(visible_);
      if (!meeting_.has_many_hosts()) return mine;
      reserved_ = accel::detail::listen_on({own.address, 0}, false);
      mine.address = {own.address, accel::detail::bound_address(reserved_).port};
    } catch (const accel::Error& error) {
      mine.host.state = {Fault::error, as_clause(error.message())};
    }
    return mine;
  }

  [[nodiscard]] int devices_of_task(const accel::detail::DeviceInventory& inventory) const {
    const auto& info = meeting_.info;
    if (settings_.devices_per_task != 0) return settings_.devices_per_task;
    if (!info.assignment) return ranks_to_start(info, inventory);
    if (Environment::current().has("ACCEL_RANKS_PER_TASK")) return info.ranks_per_task;
    return std::max(1, inventory.default_ranks / meeting_.place().local_size);
  }

  [[nodiscard]] int number_of(std::size_t worker) const {
    return meeting_.place().local_rank * static_cast<int>(workers_.size()) + static_cast<int>(worker);
  }

  Reply pass_on(const Order& order) {
    for (std::size_t i = 0; i < order.workers; ++i) {
      const Worker worker{backend_, number_of(i) % visible_, meeting_.info.rendezvous.interface};
      if (!workers_[i])
        workers_[i] = std::make_unique<Child>([&](Connection& agent) { work(agent, worker, order.verbose); });
      Order own = order;
      own.first_rank += static_cast<int>(i);
      send(workers_[i]->connection(), own);
    }
    Reply all;
    Stopwatch clock;
    for (std::size_t i = 0; i < order.workers; ++i) {
      Reply reply = reply_of(*workers_[i], clock, order.timeout);
      if (order.test == Test::devices)
        reply.outcome.detail = cat("on device ", number_of(i), ", ", reply.outcome.detail);
      all.add(reply);
    }
    if (all.outcome.failed()) stop_workers();  // A CUDA error lasts as long as its process.
    return all;
  }

  static Reply reply_of(Child& worker, Stopwatch& clock, double timeout) {
    if (auto reply = receive<Reply>(worker.connection(), clock, timeout)) return *reply;
    if (worker.connection().open()) return {{Fault::hang, cat("a trial did not end within ", timeout, " s")}};
    const int signal = worker.wait_until(now() + 0.5);
    return {{Fault::error, signal != 0 ? cat("a process was killed by signal ", signal) : "a process exited"}};
  }

  /// A worker lives from trial to trial, which saves starting CUDA each time.
  static void work(Connection& agent, const Worker& worker, bool verbose) {
    if (!verbose) ::dup2(Fd(::open("/dev/null", O_WRONLY | O_CLOEXEC)).get(), STDERR_FILENO);
    for (Stopwatch clock; const auto order = receive<Order>(agent, clock, 1e300);) {
      try {
        send(agent, carry_out(*order, worker));
      } catch (const std::exception& error) {
        send(agent, Reply{{Fault::error, as_clause(message_of(error))}});
      }
    }
  }

  /// All are killed before any is waited for.
  void stop_workers() {
    for (const auto& worker : workers_) {
      if (worker) worker->kill();
    }
    const double deadline = now() + agent_margin / 2;
    for (auto& worker : workers_) {
      if (worker) worker->wait_until(deadline);
      worker.reset();
    }
  }

  const Meeting& meeting_;
  const Settings& settings_;
  Connection& coordinator_;
  std::string backend_;
  int visible_ = 1;
  Fd reserved_;  // Keeps a port free for the first worker.
  std::vector<std::unique_ptr<Child>> workers_;
};

}  // namespace bench::cluster
