/// @file
/// The real cluster, as task 0 commands it. A host whose agent falls silent is given up, and the rest go on.
#pragma once

#include "meeting.hpp"
#include "messages.hpp"
#include "settings.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

namespace bench::cluster {

class Coordinator final : public Cluster {
 public:
  Coordinator(Meeting& meeting, const Settings& settings, Connection& own_agent) : settings_(settings) {
    meeting.roster.connections[0] = std::move(own_agent);
    std::map<std::string, std::size_t> by_id;
    std::vector<int> missing;
    Stopwatch clock;
    for (int task = 0; task < meeting.info.tasks(); ++task) {
      const auto& place = meeting.host_of(task);
      if (place.id.empty()) {
        missing.push_back(task);
        continue;
      }
      const auto [entry, is_new] = by_id.try_emplace(place.id, hosts_.size());
      if (is_new) hosts_.push_back({place.name});
      tasks_.resize(hosts_.size());
      add_task(entry->second, std::move(meeting.roster.connections[static_cast<std::size_t>(task)]), clock);
    }
    for (Host& host : hosts_) {
      if (host.gpus) host.versions["the number of GPUs"] = cat(std::max(host.devices, host.visible));
    }
    add_missing(meeting, missing);
    tasks_.resize(hosts_.size());
    make_names_unique();
    standards_ = settings.standards_for(hosts_);
  }

  [[nodiscard]] const std::vector<Host>& hosts() const override { return hosts_; }
  [[nodiscard]] const Standards& standards() const noexcept { return standards_; }

  void show_progress(const std::string& line) override {
    (void)std::fprintf(stderr, "cluster_check: %s\n", line.c_str());
  }

  std::vector<Outcome> run_round(const std::vector<Trial>& trials) override {
    // Setting NCCL up takes longer the more hosts there are. A host's three collectives may each be timed twice.
    const auto size = static_cast<double>(trials[0].hosts.size());
    const double timeout =
        std::round(10 * (settings_.timeout * std::max(1.0, size / 64) + 8 * standards_.seconds)) / 10;
    for (auto& tasks : tasks_) {
      for (Task& task : tasks)
        task.order = {
            .bytes = standards_.bytes, .seconds = standards_.seconds, .timeout = timeout, .verbose = settings_.verbose};
    }
    for (const Trial& trial : trials) write_orders(trial);
    send_orders();
    std::vector<Outcome> outcomes;
    outcomes.reserve(trials.size());
    Stopwatch clock;
    for (const Trial& trial : trials) outcomes.push_back(collect(trial, clock, timeout + agent_margin));
    return outcomes;
  }

  /// Call it when the report is out, since a launcher may end the job as soon as one task has failed.
  void dismiss(int status) {
    for (auto& tasks : tasks_) {
      for (Task& task : tasks) task.order = {.is_last = true, .status = status};
    }
    send_orders();
  }

 private:
  struct Task {
    Connection connection;
    std::size_t devices = 0;
    Address address = {};
    std::string shown = {};
    Order order = {};
  };

  void add_task(std::size_t index, Connection connection, Stopwatch& clock) {
    Task& task = tasks_[index].emplace_back(Task{std::move(connection)});
    const auto said = receive<Introduction>(task.connection, clock, settings_.timeout + agent_margin);
    if (!said) return give_up(index, task, "before its first trial");
    Host& host = hosts_[index];
    task.devices = said->host.devices;
    task.address = said->address;
    task.shown = said->shown;
    if (tasks_[index].size() == 1) {
      host = said->host;
    } else {
      host.devices += task.devices;
      if (std::ranges::count(tasks_[index], task.shown, &Task::shown) == 1) host.visible += said->host.visible;
      host.state.add(said->host.state);
      if (host.gpus != said->host.gpus) host.state.add({Fault::error, "only some of its tasks see a GPU"});
    }
  }

  /// A task that never came has said no name. A scheduler's list may tell it, and otherwise its number must do.
  void add_missing(const Meeting& meeting, const std::vector<int>& tasks) {
    if (tasks.empty()) return;
    const Outcome state{Fault::missing, cat("it did not join within ", settings_.timeout, " s")};
    std::vector<std::string> names = meeting.expected_names();
    const std::size_t expected = names.size();
    std::erase_if(names, [&](const std::string& name) { return std::ranges::count(hosts_, name, &Host::name) != 0; });
    const bool list_fits = expected - names.size() == hosts_.size() && !names.empty() && names.size() <= tasks.size();
    if (!list_fits) names.clear();
    if (!list_fits && meeting.place().local_size > 1) names.push_back(accel::detail::numbered("task", tasks));
    for (std::size_t i = 0; !list_fits && meeting.place().local_size == 1 && i < tasks.size(); ++i)
      names.push_back(cat(meeting.info.assignment ? "task " : "host ", tasks[i]));
    for (const std::string& name : names) hosts_.push_back({.name = name, .state = state});
  }

  /// Containers may all have one name.
  void make_names_unique() {
    std::map<std::string, int> holders;
    for (const Host& host : hosts_) ++holders[host.name];
    for (std::size_t i = 0; i < hosts_.size(); ++i) {
      if (holders[hosts_[i].name] > 1) hosts_[i].name += cat(" (host ", i, ')');
    }
  }

  void give_up(std::size_t host, Task& task, std::string_view when) {
    if (!hosts_[host].state.failed()) {
      hosts_[host].state = task.connection.open() ? Outcome{Fault::hang, cat("it stopped answering ", when)}
                                                  : Outcome{Fault::missing, cat("its process ended ", when)};
    }
    task.connection = {};
  }

  /// CPUs go between hosts through one rank of each, so a pair needs no more. GPUs each have their own way out.
  void write_orders(const Trial& trial) {
    const std::string job_id = random_token();
    const Address address =
        trial.hosts.size() == 1 ? accel::detail::local_address(job_id) : tasks_[trial.hosts[0]][0].address;
    std::vector<Order*> orders;
    int ranks = 0;
    for (const std::size_t host : trial.hosts) {
      const bool one_rank = trial.test == Test::pair && !hosts_[host].gpus;
      for (Task& task : tasks_[host]) {
        Order& order = *orders.emplace_back(&task.order);
        order.workers = one_rank ? 1 : task.devices;
        order.first_rank = std::exchange(ranks, ranks + static_cast<int>(order.workers));
        order.host = static_cast<int>(host);
        if (one_rank) break;
      }
    }
    for (Order* order : orders) {
      order->test = trial.test;
      order->ranks = ranks;
      order->address = address;
      order->job_id = job_id;
    }
  }

  void send_orders() {
    for (auto& tasks : tasks_) {
      for (Task& task : tasks) send(task.connection, task.order);
    }
  }

  Outcome collect(const Trial& trial, Stopwatch& clock, double limit) {
    constexpr std::array moments{"while its devices were tested", "during its own collectives",
                                 "during the trials of pairs", "during the trial of the whole job"};
    Outcome outcome;
    for (const std::size_t host : trial.hosts) {
      for (Task& task : tasks_[host]) {
        if (task.order.workers == 0) continue;
        if (const auto reply = receive<Reply>(task.connection, clock, limit)) {
          outcome.add(reply->outcome);
          if (!reply->idle_efa.empty()) hosts_[host].idle_efa = reply->idle_efa;
        } else {
          give_up(host, task, moments[static_cast<std::size_t>(trial.test)]);
        }
      }
    }
    return outcome;
  }

  const Settings& settings_;
  Standards standards_;
  std::vector<Host> hosts_;
  std::vector<std::vector<Task>> tasks_;  // By host.
};

}  // namespace bench::cluster
