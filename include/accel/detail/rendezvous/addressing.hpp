/// @file
/// Finds the address at which the ranks meet. Where the launcher can pass a message, rank 0 binds a free port, keeps
/// it, and sends its address; so jobs never fight over a port. Otherwise it listens at the job's fixed address.
///
/// The other hosts dial a name as they resolve it, whatever rank 0's /etc/hosts says and whichever interface is to
/// carry the data. So rank 0 listens on every interface if it cannot tell where they will come.
#pragma once

#include <accel/detail/base/log.hpp>
#include <accel/detail/launchers/launch_info.hpp>
#include <accel/detail/launchers/own.hpp>
#include <accel/detail/net/interfaces.hpp>
#include <accel/detail/rendezvous/rendezvous.hpp>
#include <accel/detail/rendezvous/stores/horovod_store.hpp>
#include <accel/detail/rendezvous/stores/pmi.hpp>
#include <accel/detail/rendezvous/stores/torch_store.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

/// The address at which the job's other hosts reach this one: that of its interface, else that which faces
/// `meeting.address`.
inline std::string own_host(const Rendezvous& meeting) {
  if (std::string host = host_of_interface(meeting.interface); !host.empty()) return host;
  if (meeting.address.is_local()) return outward_host();
  for (const Endpoint& peer : resolve(meeting.address)) {
    const Fd probe = open_socket(peer, SOCK_DGRAM);
    if (::connect(probe.get(), peer.get(), peer.size) != 0) continue;  // This only asks the routing table.
    std::string host = bound_address(probe).host;
    if (!is_loopback(host) || is_loopback(meeting.address.host)) return host;
  }
  return outward_host();
}

/// The addresses of this machine among those that `address` resolves to.
inline std::vector<std::string> own_addresses(const Address& address) {
  const auto all = interfaces();
  std::vector<std::string> own;
  for (const Endpoint& endpoint : resolve(address)) {
    const std::string host = numeric_address(endpoint.get()).host;
    const auto has_it = [&](const Interface& one) { return one.host == host; };
    if (is_loopback(host) || std::any_of(all.begin(), all.end(), has_it)) own.push_back(host);
  }
  return own;
}

/// Whether `address` has a name that means loopback here and something else elsewhere, as Debian's host names do.
inline bool is_loopback_only_here(const Address& address) {
  if (address.is_local() || is_loopback(address.host)) return false;
  const auto own = own_addresses(address);
  return std::any_of(own.begin(), own.end(), is_loopback);
}

/// Where rank 0 listens when the job has a fixed address. One that is not this machine's may be a name that does not
/// resolve yet, or belong to something that forwards to it.
inline std::vector<std::string> listening_hosts(const Rendezvous& meeting) {
  if (is_loopback(meeting.address.host)) return {meeting.address.host};
  std::vector<std::string> hosts = own_addresses(meeting.address);
  if (hosts.empty() || std::any_of(hosts.begin(), hosts.end(), is_loopback)) return {std::string(this_host)};
  // In a container the name may lead to a bridge, while the others resolve it to the job's interface.
  const std::string named = host_of_interface(meeting.interface);
  if (!named.empty() && hosts[0] != meeting.address.host) hosts.push_back(named);
  std::sort(hosts.begin(), hosts.end());
  hosts.erase(std::unique(hosts.begin(), hosts.end()), hosts.end());
  return hosts;
}

/// Binds a free port. `this_host` in the address that results means "where you reach the store".
inline void listen_anywhere(JoinRequest& request, const Rendezvous& rendezvous, bool one_host) {
  if (one_host) {
    request.address = local_address(random_token());
  } else if (rendezvous.interface.empty() && is_loopback_only_here(rendezvous.address)) {
    request.address = {std::string(this_host), 0};
  } else {
    request.address = {own_host(rendezvous), 0};
  }
  request.listener = listen_on(request.address);
  if (!one_host) request.address.port = bound_address(request.listener).port;
}

inline Address posted_address(std::string_view text) {
  if (auto address = parse_address(text)) return std::move(*address);
  throw JobError(cat("rank 0's address arrived as ", quote(text), ". All ranks must run the same version of accel."));
}

/// A store outlives restarts of the ranks, so what it holds may be the address of a dead rank 0. Then nobody lets this
/// rank in, and it reads again.
template <class Store>
void meet_through(std::shared_ptr<Store> store, JoinRequest& request, const LaunchInfo& info) {
  constexpr std::string_view key = "/accel/address";
  if (request.rank == 0) {
    listen_anywhere(request, info.rendezvous, info.on_one_host());
    return store->set(key, request.address.text());
  }
  request.address_may_be_stale = true;
  request.locate = [store = std::move(store), key, server = info.rendezvous.address]() -> std::optional<Address> {
    const auto text = store->get(key);
    if (!text) return std::nullopt;
    Address address = posted_address(*text);
    if (address.host == this_host) address.host = server.host;
    require(!is_loopback(address.host) || !own_addresses(server).empty(), "rank 0 listens at ", address.text(),
            ", which other hosts cannot reach. Give the launcher the same main address on every host.");
    return address;
  };
}

/// `broadcast` gives every rank the text that rank 0 passes to it.
inline void meet_by_broadcast(JoinRequest& request, const std::function<std::string(const std::string&)>& broadcast) {
  if (request.size == 1) return;
  if (request.rank == 0) listen_anywhere(request, {.interface = request.interface}, false);
  const std::string text = broadcast(request.rank == 0 ? cat(random_token(), '/', request.address.text()) : "");
  request.job_id = split(text, '/').front();
  request.address = posted_address(split(text, '/').back());
}

inline void meet_at_address(JoinRequest& request, const Rendezvous& rendezvous) {
  if (request.rank == 0 && !rendezvous.address.is_local()) request.listening_hosts = listening_hosts(rendezvous);
}

/// A process that was given no rank joins as its host's only one.
inline JoinRequest make_join_request(const LaunchInfo& info, double timeout) {
  const Rendezvous& rendezvous = info.rendezvous;
  JoinRequest request{.rank = info.task(),
                      .size = info.tasks(),
                      .address = rendezvous.address,
                      .job_id = info.job_id,
                      .timeout = timeout,
                      .interface = rendezvous.interface,
                      .host_number = info.host};
  if (request.size == 1) return request;
  const double deadline = now() + timeout;
  if (rendezvous.via == Rendezvous::Via::address) {
    meet_at_address(request, rendezvous);
  } else if (rendezvous.via == Rendezvous::Via::torch_store) {
    meet_through(std::make_shared<TorchStore>(rendezvous.address, rendezvous.old_torch, deadline), request, info);
  } else if (rendezvous.via == Rendezvous::Via::horovod) {
    meet_through(std::make_shared<HorovodStore>(rendezvous.address, deadline), request, info);
  } else if (info.on_one_host()) {  // This leaves PMI to the program's own MPI_Init.
    request.address = local_address(cat("pmi-", pmi_server_pid(rendezvous.pmi_fd)));
  } else {
    meet_by_broadcast(request,
                      [&](const std::string& text) { return pmi_broadcast(rendezvous.pmi_fd, text, deadline); });
  }
  return request;
}

/// An interface that is not there is an error if the user named it. A launcher's may be a mere default.
inline void check_interface(LaunchInfo& info, const Environment& env) {
  std::string& name = info.rendezvous.interface;
  if (name.empty() || !host_of_interface(name).empty()) return;
  std::vector<std::string> names;
  for (const Interface& interface : interfaces()) names.push_back(cat(interface.name, ' ', interface.host));
  const std::string problem =
      cat(" names the network interface ", quote(name), ", but this host has ", listed(names), '.');
  require(!env.has("ACCEL_INTERFACE"), "ACCEL_INTERFACE", problem);
  if (!info.on_one_host()) warn(info.launcher, problem, " Set ACCEL_INTERFACE if the job's hosts do not meet.");
  info.exports.unset("NCCL_SOCKET_IFNAME");
  name.clear();
}

/// This process's share of a job whose hosts, or whose launcher's tasks, each start their own ranks.
struct HostShare {
  int first_rank = 0;
  int world_size = 0;
  Address address = {};    ///< Where the ranks meet.
  std::string token = {};  ///< Tells them from those of the job's other attempts.
};

/// How the main host's own ranks call it. They may have no other name for it than `this_host`.
inline std::string main_host_for_own_ranks(const Rendezvous& meeting) {
  return listening_hosts(meeting) == std::vector{std::string(this_host)} ? std::string(this_host)
                                                                         : meeting.address.host;
}

/// The hosts or tasks tell each other how many ranks they will start, on the port that their ranks meet on afterwards.
inline HostShare exchange_rank_counts(const LaunchInfo& info, int ranks, std::string_view backend, double timeout) {
  if (info.tasks() == 1) return {0, ranks, local_address(random_token())};
  JoinRequest request = make_join_request(info, timeout);
  request.noun = info.assignment ? "task" : "host";
  request.payload = cat(ranks, ' ', backend);
  const Roster roster = meet_ranks(request);
  HostShare share{.address = request.address};
  if (!request.listening_hosts.empty()) share.address.host = main_host_for_own_ranks(info.rendezvous);
  for (int index = 0; index < info.tasks(); ++index) {
    const Host& host = roster.hosts[static_cast<std::size_t>(index)];
    const auto words = split(host.id, ' ');
    if (words.back() != backend) {
      throw MismatchError(cat(request.noun, ' ', info.task(), " chose the backend ", backend, ", but ", request.noun,
                              ' ', index, " (", host.name, ") chose ", quote(words.back()),
                              ". Check that every host sees its GPUs."));
    }
    if (index == info.task()) share.first_rank = share.world_size;
    share.world_size += std::clamp(parse_number<int>(words.front()).value_or(0), 0, max_world_size);
    require(share.world_size <= max_world_size, "the hosts have more ranks than the limit of ", max_world_size, '.');
  }
  return share;
}

}  // namespace accel::detail
