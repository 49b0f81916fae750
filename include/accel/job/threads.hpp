/// @file
/// Ranks as threads of a running process, such as a test or a notebook. Nothing is left behind, so it can be repeated.
#pragma once

#include <accel/job/process.hpp>

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <thread>
#include <vector>

namespace accel::detail {

/// Runs `body` on a thread for each rank, and rethrows the first failure once all have ended. Tests of what happens
/// between hosts give each rank a number in `hosts`.
inline void run_threads(int ranks, double timeout, const std::function<int(const std::shared_ptr<Control>&)>& body,
                        std::span<const int> hosts = {}) {
  require(ranks >= 1 && ranks <= max_local_ranks, "launch_threads was asked for ", ranks, " ranks. Ask for 1 to ",
          max_local_ranks, '.');
  const std::string job = random_token();
  std::vector<std::exception_ptr> causes(static_cast<std::size_t>(ranks));
  std::vector<std::exception_ptr> echoes(causes.size());
  const auto be_thread = [&](int rank) {
    const auto index = static_cast<std::size_t>(rank);
    std::shared_ptr<Control> control;
    try {
      Ticket ticket{rank, ranks, local_address(job), job, timeout};
      if (!hosts.empty()) ticket.host_number = hosts[index];
      control = std::make_shared<Control>(std::move(ticket));
      if (body(control) != 0) control->check();
    } catch (const std::exception& error) {
      (control && is_echo(*control, error) ? echoes : causes)[index] = std::current_exception();
    } catch (...) {
      causes[index] = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(causes.size());
    for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(be_thread, rank);
  }
  causes.insert(causes.end(), echoes.begin(), echoes.end());
  for (const std::exception_ptr& error : causes) {
    if (error) std::rethrow_exception(error);
  }
}

struct ThreadPlan {
  std::size_t backend;
  int ranks;
};

/// What a plain start would choose. Whatever launcher started the process is not asked: it knows nothing of threads.
inline ThreadPlan plan_threads(std::span<const Candidate> candidates) {
  const Surroundings around{Environment::current()};
  Start start;
  apply_user_settings(around, start);
  require(start.hosts == 1, "launch_threads cannot reach the ", start.hosts, " machines that ACCEL_CONFIG asks for. ",
          "Use launch, or a config with num_machines: 1.");
  print_warnings(start);
  export_variables(start.exports);
  const Choice choice = choose_backend(candidates, around.env, false, start.cpu_only);
  const int ranks = ranks_to_start(start, choice.census);
  announce(start, choice, {.size = ranks, .local_size = ranks});
  return {choice.index, ranks};
}

}  // namespace accel::detail
