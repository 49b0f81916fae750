/// @file
/// One broadcast from rank 0 over PMI-1, the line protocol of MPICH's Hydra. It uses the descriptor up.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>
#include <accel/detail/rendezvous/stores/store_connection.hpp>

#include <fcntl.h>
#include <string>
#include <string_view>

namespace accel::detail {

/// The value of `name=` in a line, or nothing.
inline std::string pmi_field(std::string_view line, std::string_view name) {
  for (const auto word : split(line, ' ')) {
    if (word.starts_with(cat(name, '='))) return std::string(word.substr(name.size() + 1));
  }
  return {};
}

inline std::string pmi_request(StoreConnection& server, std::string_view request) {
  server.send(cat("cmd=", request, '\n'));
  std::string answer = server.take_line();
  const std::string status = pmi_field(answer, "rc");
  if (!answer.starts_with("cmd=") || (!status.empty() && status != "0")) {
    server.fail(cat("answered ", quote(request), " with ", quote(answer)));
  }
  return answer;
}

/// Every rank calls this. Rank 0 gives a `value`, without blanks, and all get it back.
inline std::string pmi_broadcast(int fd, std::string_view value, double deadline) {
  Fd socket(check_errno(::fcntl(fd, F_DUPFD_CLOEXEC, 0), cat("using PMI_FD=", fd)));
  StoreConnection server(std::move(socket), "mpirun, which waits for every rank,", deadline);
  pmi_request(server, "init pmi_version=1 pmi_subversion=1");
  const std::string key = cat("kvsname=", pmi_field(pmi_request(server, "get_my_kvsname"), "kvsname"), " key=accel");
  if (!value.empty()) pmi_request(server, cat("put ", key, " value=", value));
  pmi_request(server, "barrier_in");
  std::string received = pmi_field(pmi_request(server, cat("get ", key)), "value");
  pmi_request(server, "finalize");  // Hydra kills a job in which a rank leaves without this.
  return received;
}

/// The process at the other end of the descriptor, which all ranks of one job on one host share.
inline int pmi_server_pid(int fd) {
  ucred peer{};
  socklen_t size = sizeof peer;
  check_errno(::getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size), cat("using PMI_FD=", fd));
  return peer.pid;
}

}  // namespace accel::detail
