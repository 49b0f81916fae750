/// @file
/// Ranks as threads of a running process, such as a test or a notebook. Nothing is left behind, so it can be repeated.
#pragma once

#include <accel/detail/launch/process.hpp>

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
inline void run_threads(int ranks, double timeout, const std::function<int(const std::shared_ptr<Job>&)>& body,
                        std::span<const int> hosts = {}) {
  require(ranks >= 1 && ranks <= max_local_ranks, "launch_threads was asked for ", ranks, " ranks. Ask for 1 to ",
          max_local_ranks, '.');
  const std::string job_id = random_token();
  const auto stop_request = std::make_shared<StopRequest>();
  std::vector<std::exception_ptr> causes(static_cast<std::size_t>(ranks));
  std::vector<std::exception_ptr> repeats(causes.size());
  const auto run_thread = [&](int rank) {
    const auto index = static_cast<std::size_t>(rank);
    std::shared_ptr<Job> job;
    try {
      JoinRequest request{rank, ranks, local_address(job_id), job_id, timeout};
      if (!hosts.empty()) request.host_number = hosts[index];
      job = std::make_shared<Job>(std::move(request), Reporting::quiet, stop_request);
      if (body(job) != 0) job->check();
    } catch (const std::exception& error) {
      (job && repeats_failure(*job, error) ? repeats : causes)[index] = std::current_exception();
    } catch (...) {
      causes[index] = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(causes.size());
    for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(run_thread, rank);
  }
  causes.insert(causes.end(), repeats.begin(), repeats.end());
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
  const LaunchInputs inputs{Environment::current()};
  LaunchInfo info;
  apply_user_settings(inputs, info);
  require(info.hosts == 1, "launch_threads cannot reach the ", info.hosts, " machines that ACCEL_CONFIG asks for. ",
          "Use launch, or a config with num_machines: 1.");
  print_warnings(info);
  export_variables(info.exports);
  const Choice choice = choose_backend(candidates, inputs.env, false, info.cpu_only);
  const int ranks = ranks_to_start(info, choice.inventory);
  announce(info, choice, {.size = ranks, .local_size = ranks});
  return {choice.index, ranks};
}

}  // namespace accel::detail
