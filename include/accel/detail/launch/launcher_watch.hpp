/// @file
/// Keeps a process from training on as an orphan when the torchrun, accelerate or mpirun that started it has died. It
/// then does what that launcher would have done: it sends SIGTERM and, after the grace time, SIGKILL.
///
/// A thread polls, because PR_SET_PDEATHSIG fires when the parent's thread ends, and cannot see past a wrapper script.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/environment.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/base/parse.hpp>
#include <accel/detail/launchers/own.hpp>
#include <accel/detail/net/socket.hpp>

#include <sys/eventfd.h>
#include <array>
#include <csignal>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>

namespace accel::detail {

/// Seconds that ranks have to end once they have been told to. SageMaker allows 120.
inline double grace_from(const Environment& env) { return env.seconds("ACCEL_GRACE").value_or(110); }

inline std::optional<pid_t> parent_of(pid_t pid) {
  if (pid == ::getpid()) return ::getppid();
  const std::string stat = read_file(cat("/proc/", pid, "/stat")).value_or("");
  const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 1), ' ');  // "pid (name) state parent"
  return fields.size() > 2 ? parse_number<pid_t>(fields[2]) : std::nullopt;
}

struct OutsideLauncher {
  pid_t pid;
  pid_t child;  ///< This process, or the outermost of the scripts around it.

  /// The nearest ancestor that lacks the launcher's variable, and so has set it. RANK is no such variable: whoever sets
  /// it by hand may leave the job running. Slurm ends a step's tasks itself.
  static std::optional<OutsideLauncher> find(const Environment& env) {
    if (env.has(claim_variable)) return std::nullopt;  // accel or one of its ranks started this process.
    for (const std::string_view name : {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_USE_AGENT_STORE", "HOROVOD_RANK",
                                        "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK"}) {
      if (env.has(name)) return setter_of(name, env);
    }
    // People export this one in a shell too.
    const auto accelerate = env.has("ACCELERATE_USE_CPU") ? setter_of("ACCELERATE_USE_CPU", env) : std::nullopt;
    return accelerate && accelerate->is_python() ? accelerate : std::nullopt;
  }

  /// A zombie can still be signalled, but its children have another parent.
  [[nodiscard]] bool has_died() const {
    return parent_of(child).value_or(pid) != pid || (::kill(pid, 0) != 0 && errno == ESRCH);
  }

 private:
  static std::optional<OutsideLauncher> setter_of(std::string_view name, const Environment& env) {
    const std::string entry = cat('\0', name, '=', *env.raw(name), '\0');
    const auto started_with_it = [&](pid_t pid) {
      return cat('\0', read_file(cat("/proc/", pid, "/environ")).value_or("")).find(entry) != std::string::npos;
    };
    OutsideLauncher found{::getpid(), 0};
    while (found.pid != 0 && started_with_it(found.pid)) found = {parent_of(found.pid).value_or(0), found.pid};
    // There is none if it lies outside this container, or if the program has set the variable itself.
    return found.pid != 0 && found.child != 0 ? std::optional(found) : std::nullopt;
  }

  [[nodiscard]] bool is_python() const {
    std::array<char, 4096> path{};
    return ::readlink(cat("/proc/", pid, "/exe").c_str(), path.data(), path.size() - 1) > 0 &&
           base_name(path.data()).starts_with("python");
  }
};

class LauncherWatch {
 public:
  explicit LauncherWatch(const Environment& env) {
    const auto launcher = OutsideLauncher::find(env);
    if (!launcher) return;
    closing_ = Fd(check_errno(::eventfd(0, EFD_CLOEXEC), "watching the launcher"));
    try {
      thread_ = std::thread([this, launcher, grace = grace_from(env)] { watch(*launcher, grace); });
    } catch (const std::system_error& error) {
      throw_errno("starting a thread to watch the launcher", error.code().value());
    }
  }

  LauncherWatch(const LauncherWatch&) = delete;
  LauncherWatch& operator=(const LauncherWatch&) = delete;

  ~LauncherWatch() {
    if (!thread_.joinable()) return;
    if (::getpid() != owner_) {  // A forked child has no such thread, and must not end its parent's.
      thread_.detach();
      return;
    }
    (void)::eventfd_write(closing_.get(), 1);
    thread_.join();
  }

 private:
  void watch(const OutsideLauncher& launcher, double grace) const {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);  // The launcher may have been the reader of standard error.
    while (!launcher.has_died()) {
      if (closes_soon()) return;
    }
    notice("the launcher, process ", launcher.pid, ", has died, so process ", owner_, " stops as on SIGTERM.");
    ::kill(owner_, SIGTERM);
    for (Stopwatch clock; clock.seconds() < grace;) {
      if (closes_soon()) return;
    }
    notice("process ", owner_, " has not ended after ", grace,
           " s, and is killed. To allow longer, raise ACCEL_GRACE.");
    ::kill(owner_, SIGKILL);
  }

  [[nodiscard]] bool closes_soon() const noexcept { return await(closing_.get(), POLLIN, 0.1); }

  pid_t owner_ = ::getpid();
  Fd closing_;
  std::thread thread_;
};

}  // namespace accel::detail
