/// @file
/// Starts a rank as an exec of the running program. The kernel kills it if the launcher dies, so none is left behind
/// even after SIGKILL.
#pragma once

#include <accel/detail/base/environment.hpp>
#include <accel/detail/launch/output_forwarder.hpp>
#include <accel/detail/launch/signal_queue.hpp>
#include <accel/job/terminal.hpp>

#include <sys/prctl.h>
#include <array>
#include <string>
#include <vector>

namespace accel::detail {

struct RankStart {
  int rank;  ///< For messages. Rank 0 alone gets standard input.
  Environment environment;
};

inline std::vector<char*> exec_list(const std::vector<std::string>& texts) {
  std::vector<char*> list;
  list.reserve(texts.size() + 1);
  for (const std::string& text : texts) list.push_back(const_cast<char*>(text.c_str()));
  list.push_back(nullptr);
  return list;
}

/// By its real path, so that `ps` shows its name, unless a rebuild has replaced the file.
inline std::string running_program() {
  std::array<char, 4096> path{};
  const bool found = ::readlink("/proc/self/exe", path.data(), path.size() - 1) > 0;
  return found && ::access(path.data(), X_OK) == 0 ? path.data() : "/proc/self/exe";
}

/// The rank also gets the descriptor `inherited`.
inline pid_t start_rank(const std::vector<std::string>& arguments, RankStart& rank, OutputForwarder& output,
                        const SignalQueue& signals, int inherited) {
  const pid_t launcher = ::getpid();
  if (output_is_terminal()) rank.environment.set("ACCEL_TERMINAL_OF", cat(launcher));
  const Fd out = output.open(STDOUT_FILENO);
  const Fd err = output.open(STDERR_FILENO);
  const Fd nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  const std::string program = running_program();
  const auto argv = exec_list(arguments);
  const auto envp = exec_list(rank.environment.entries());
  const std::string cannot_run = cat("accel: cannot run ", program, " again as rank ", rank.rank, '\n');
  if (const pid_t pid = check_errno(::fork(), "starting a rank"); pid != 0) return pid;

  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != launcher) ::_exit(1);  // It died before the line above.
  if (rank.rank != 0) ::dup2(nothing.get(), STDIN_FILENO);
  ::dup2(out.get(), STDOUT_FILENO);
  ::dup2(err.get(), STDERR_FILENO);
  ::fcntl(inherited, F_SETFD, 0);
  signals.restore();
  ::execve(program.c_str(), argv.data(), envp.data());
  write_all(STDERR_FILENO, cannot_run);
  ::_exit(127);
}

}  // namespace accel::detail
