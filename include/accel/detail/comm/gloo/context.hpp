/// @file
/// A Gloo context as accel needs it: with no store, no SIGPIPE, and waits that another thread can end.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/close_on_fork.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/comm/gloo/transport.hpp>

#include <gloo/context.h>
#include <gloo/transport/tcp/device.h>
#include <link.h>
#include <sched.h>
#include <sys/socket.h>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace accel::detail {

/// Gloo writes to its sockets with writev, so a dead peer would kill this rank too, with SIGPIPE, before it could say
/// who died. This holds the signal back on the calling thread, and for good on threads started meanwhile.
class NoSigpipe {
 public:
  NoSigpipe() noexcept {
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &pipe_, &previous_);
  }

  NoSigpipe(const NoSigpipe&) = delete;
  NoSigpipe& operator=(const NoSigpipe&) = delete;

  ~NoSigpipe() {
    const timespec at_once{};
    ::sigtimedwait(&pipe_, nullptr, &at_once);
    ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
  }

 private:
  sigset_t pipe_{};
  sigset_t previous_{};
};

/// libtorch exports another version of Gloo under the same names, and the library that is loaded first wins.
inline void require_own_gloo() {
  const auto is_libtorchs = [](dl_phdr_info* library, std::size_t /*size*/, void* /*nothing*/) {
    const auto at = reinterpret_cast<std::uintptr_t>(&gloo::transport::tcp::CreateDevice) - library->dlpi_addr;
    bool has_it = false;
    for (const auto& part : std::span(library->dlpi_phdr, library->dlpi_phnum))
      has_it = has_it || (part.p_type == PT_LOAD && at - part.p_vaddr < part.p_memsz);
    return has_it && std::string_view(library->dlpi_name).ends_with("libtorch_cpu.so") ? 1 : 0;
  };
  require(::dl_iterate_phdr(is_libtorchs, nullptr) == 0,
          "this program would call the Gloo inside libtorch, which is not ",
          "the one that it was compiled for. Link accel::gloo, or put -lgloo before libtorch's libraries.");
}

/// Its addresses travel over the control channel.
class GlooContext : public gloo::Context {
 public:
  GlooContext(int index, int count, const std::string& address) : gloo::Context(index, count) {
    setTimeout(std::chrono::hours(24 * 20));  // Deadlines are the control channel's. This still fits an int of ms.
    device_ = start_device(address);
    const auto tcp = device_->createContext(rank, size);
    tcp->setTimeout(getTimeout());
    transportContext_ = std::make_shared<InterruptibleTransport>(tcp);
  }

  /// Returns the address at which `peer` must connect.
  std::string listen_for(int peer) { return text_of(transportContext_->createPair(peer)->address()); }

  /// Returns the address of this end of the connection.
  std::string connect(int peer, std::string_view its_address) {
    getPair(peer)->connect({its_address.begin(), its_address.end()});
    return text_of(getPair(peer)->address());
  }

  /// The socket of a synchronous pair, whose other end is at `remote`. Gloo has no way to ask whether such a pair would
  /// block, nor to end a call that does, and it does not show its sockets. So this looks among the process's own.
  int find_socket(int peer, std::string_view remote) {
    const std::string local = text_of(getPair(peer)->address());
    std::vector<int> found;
    for_each_descriptor([&](int fd) {
      if (has_address(fd, ::getsockname, local)) found.push_back(fd);
    });
    // A network that translates addresses hides `remote` from the end that accepted, whose own address is enough.
    if (found.size() > 1) std::erase_if(found, [&](int fd) { return !has_address(fd, ::getpeername, remote); });
    if (found.size() != 1) throw SystemError("the socket of a connection is not in /proc/self/fd");
    // A copy, because Gloo closes its own at an error.
    return sockets_.emplace_back(check_errno(::fcntl(found[0], F_DUPFD_CLOEXEC, 0), "copying a socket")).get();
  }

  void interrupt() noexcept {
    for (const Fd& socket : sockets_) (void)::shutdown(socket.get(), SHUT_RDWR);  // A blocked call holds its pair.
    static_cast<InterruptibleTransport&>(*transportContext_).interrupt();
  }

 private:
  static std::string text_of(const gloo::transport::Address& address) {
    const std::vector<char> bytes = address.bytes();
    return {bytes.begin(), bytes.end()};
  }

  /// Gloo's addresses start with the system's.
  static bool has_address(int fd, int (*get)(int, sockaddr*, socklen_t*), std::string_view address) {
    sockaddr_storage own{};
    socklen_t size = sizeof own;
    return get(fd, reinterpret_cast<sockaddr*>(&own), &size) == 0 &&
           address.starts_with(std::string_view(reinterpret_cast<const char*>(&own), size));
  }

  /// Gloo's thread spins while a caller holds a pair's lock. If its waking may preempt that caller, as an ordinary
  /// thread's may, it spins for a whole time slice. So it inherits the batch policy, from a thread that has no other
  /// use.
  static std::shared_ptr<gloo::transport::Device> start_device(const std::string& address) {
    std::shared_ptr<gloo::transport::Device> device;
    std::exception_ptr error;
    std::thread([&] {
      const NoSigpipe no_sigpipe;
      const sched_param no_priority{};
      (void)::sched_setscheduler(0, SCHED_BATCH, &no_priority);
      try {
        device = gloo::transport::tcp::CreateDevice(address.c_str());
      } catch (...) {
        error = std::current_exception();
      }
    }).join();
    if (error) std::rethrow_exception(error);
    return device;
  }

  std::vector<Fd> sockets_;  // Of the synchronous pairs.
};

}  // namespace accel::detail
