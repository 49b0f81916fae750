/// @file
/// From what a launcher said to a ticket. Where the launcher can pass a message, rank 0 binds a free port, keeps it,
/// and sends its address; so jobs never fight over a port. Otherwise it listens at the job's fixed address.
#pragma once

#include <accel/core/log.hpp>
#include <accel/job/admission.hpp>
#include <accel/job/launchers/own.hpp>
#include <accel/job/network.hpp>
#include <accel/job/start.hpp>
#include <accel/job/stores/horovod_store.hpp>
#include <accel/job/stores/pmi.hpp>
#include <accel/job/stores/torch_store.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

inline void listen_anywhere(Ticket& ticket, const Meeting& meeting, bool one_host) {
  ticket.address = one_host ? local_address(random_token()) : Address{own_host(meeting), 0};
  ticket.listener = listen_on(ticket.address);
  if (!one_host) ticket.address = bound_address(ticket.listener);
}

inline Address posted_address(std::string_view text) {
  if (auto address = parse_address(text)) return std::move(*address);
  throw JobError(cat("rank 0's address arrived as ", quote(text), ". All ranks must run the same version of accel."));
}

/// A store outlives restarts of the ranks, so what it holds may be the address of a dead rank 0. Then nobody lets this
/// rank in, and it reads again.
template <class Store>
void meet_through(std::shared_ptr<Store> store, Ticket& ticket, const Start& start) {
  constexpr std::string_view key = "/accel/address";
  if (ticket.rank == 0) {
    listen_anywhere(ticket, start.meeting, start.on_one_host());
    return store->set(key, ticket.address.text());
  }
  ticket.address_may_be_stale = true;
  ticket.locate = [store = std::move(store), key, server = start.meeting.address]() -> std::optional<Address> {
    const auto text = store->get(key);
    if (!text) return std::nullopt;
    Address address = posted_address(*text);
    require(!is_loopback(address.host) || names_this_machine(server), "rank 0 listens at ", address.text(),
            ", which other hosts cannot reach. Give the launcher the same main address on every host.");
    return address;
  };
}

/// `broadcast` gives every rank the text that rank 0 passes to it.
inline void meet_by_broadcast(Ticket& ticket, const std::function<std::string(const std::string&)>& broadcast) {
  if (ticket.size == 1) return;
  if (ticket.rank == 0) listen_anywhere(ticket, {.interface = ticket.interface}, false);
  const std::string text = broadcast(ticket.rank == 0 ? cat(random_token(), '/', ticket.address.text()) : "");
  ticket.job = split(text, '/').front();
  ticket.address = posted_address(split(text, '/').back());
}

inline void meet_at_address(Ticket& ticket, const Meeting& meeting) {
  if (meeting.address.is_local()) return;
  if (ticket.rank == 0) ticket.address = listening_address(meeting);
  // Asked each time, since the name may not resolve yet.
  ticket.locate = [meeting] {
    return names_this_machine(meeting.address) ? listening_address(meeting) : meeting.address;
  };
}

/// For a process with no seat, a ticket as its host's one rank.
inline Ticket make_ticket(const Start& start, double timeout) {
  const Meeting& meeting = start.meeting;
  Ticket ticket{.rank = start.seat ? start.seat->rank : start.host,
                .size = start.seat ? start.seat->world_size.value : start.hosts,
                .address = meeting.address,
                .job = start.job,
                .timeout = timeout,
                .interface = meeting.interface,
                .host_number = start.host};
  if (ticket.size == 1) return ticket;
  const double deadline = now() + timeout;
  if (meeting.via == Meeting::Via::address) {
    meet_at_address(ticket, meeting);
  } else if (meeting.via == Meeting::Via::torch_store) {
    meet_through(std::make_shared<TorchStore>(meeting.address, meeting.old_torch, deadline), ticket, start);
  } else if (meeting.via == Meeting::Via::horovod) {
    meet_through(std::make_shared<HorovodStore>(meeting.address, deadline), ticket, start);
  } else if (start.on_one_host()) {  // This leaves PMI to the program's own MPI_Init.
    ticket.address = local_address(cat("pmi-", pmi_server_pid(meeting.pmi_fd)));
  } else {
    meet_by_broadcast(ticket, [&](const std::string& text) { return pmi_broadcast(meeting.pmi_fd, text, deadline); });
  }
  return ticket;
}

/// An interface that is not there is an error if the user named it. A launcher's may be a mere default.
inline void check_interface(Start& start, const Environment& env) {
  std::string& name = start.meeting.interface;
  if (name.empty() || !host_of_interface(name).empty()) return;
  std::vector<std::string> names;
  for (const Interface& interface : interfaces()) names.push_back(cat(interface.name, ' ', interface.host));
  const std::string problem =
      cat(" names the network interface ", quote(name), ", but this host has ", listed(names), '.');
  require(!env.has("ACCEL_INTERFACE"), "ACCEL_INTERFACE", problem);
  if (!start.on_one_host()) warn(start.launcher, problem, " Set ACCEL_INTERFACE if the job's hosts do not meet.");
  start.exports.unset("NCCL_SOCKET_IFNAME");
  name.clear();
}

/// This host's share of a job whose hosts each start their own ranks.
struct Share {
  int first_rank = 0;
  int world_size = 0;
  Address address = {};  ///< Where the ranks meet.
};

/// The hosts tell each other how many ranks they will start, on the port that their ranks meet on afterwards.
inline Share call_the_roll(const Start& start, int ranks, std::string_view backend, double timeout) {
  if (start.hosts == 1) return {0, ranks, local_address(random_token())};
  Ticket ticket = make_ticket(start, timeout);
  ticket.noun = "host";
  ticket.card = cat(ranks, ' ', backend);
  const Admitted admitted = admit(ticket);
  Share share{.address = ticket.address};
  for (int index = 0; index < start.hosts; ++index) {
    const Host& host = admitted.hosts[static_cast<std::size_t>(index)];
    const auto words = split(host.id, ' ');
    if (words.back() != backend) {
      throw MismatchError(cat("host ", start.host, " chose the backend ", backend, ", but host ", index, " (",
                              host.name, ") chose ", quote(words.back()), ". Check that every host sees its GPUs."));
    }
    if (index == start.host) share.first_rank = share.world_size;
    share.world_size += std::clamp(parse_number<int>(words.front()).value_or(0), 0, max_world_size);
    require(share.world_size <= max_world_size, "the hosts have more ranks than the limit of ", max_world_size, '.');
  }
  return share;
}

}  // namespace accel::detail
