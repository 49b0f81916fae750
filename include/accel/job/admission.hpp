/// @file
/// Joining: every rank connects to rank 0, which listens only until all have come, and learns who shares its host.
#pragma once

#include <accel/core/clock.hpp>
#include <accel/job/failure.hpp>
#include <accel/job/link.hpp>
#include <accel/job/socket.hpp>
#include <accel/job/world.hpp>

#include <sys/stat.h>
#include <array>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

/// What a rank needs in order to join.
struct Ticket {
  int rank = 0;
  int size = 1;
  Address address = {};  ///< Where rank 0 listens.
  std::string job = {};  ///< Keeps apart jobs that were given the same address.
  double timeout = 600;
  Fd listener = {};  ///< Rank 0's socket, if it had to be bound before its address could be told.
};

struct Host {
  std::string name;
  std::string id;  ///< Equal for ranks that can share memory and abstract sockets.

  static Host current() {
    std::array<char, 256> name{};
    (void)::gethostname(name.data(), name.size() - 1);
    struct stat network{};
    (void)::stat("/proc/thread-self/ns/net", &network);
    return {name.data(), cat(read_file("/proc/sys/kernel/random/boot_id").value_or(name.data()), network.st_ino)};
  }
};

struct Admitted {
  int rank = 0;
  std::vector<Host> hosts;  ///< By rank.
  std::vector<Link> links;  ///< On rank 0, by rank, with none for itself. Elsewhere, the one to rank 0.
};

inline constexpr std::uint64_t protocol = hash("accel control channel 1");

/// Rank 0's side.
class Reception {
 public:
  explicit Reception(Ticket& ticket)
      : ticket_(ticket),
        listener_(ticket.listener ? std::move(ticket.listener) : listen_on(ticket.address)),
        deadline_(now() + ticket.timeout) {
    admitted_.hosts.resize(static_cast<std::size_t>(ticket.size), Host::current());
    admitted_.links.resize(admitted_.hosts.size());
  }

  Admitted run() && {
    for (int present = 1; present < ticket_.size;) {
      if (now() >= deadline_) give_up();
      await_activity();
      while (Fd socket = accept_from(listener_)) strangers_.emplace_back(std::move(socket), hello_limit);
      for (Link& stranger : strangers_) present += interview(stranger) ? 1 : 0;
      std::erase_if(strangers_, [](const Link& link) { return !link.open(); });
      watch_members();
    }
    listener_ = {};
    Message welcome(MessageType::welcome);
    for (const Host& host : admitted_.hosts) {
      welcome.add(host.name);
      welcome.add(host.id);
    }
    for (Link& link : admitted_.links) link.send(welcome);
    return std::move(admitted_);
  }

 private:
  static constexpr std::size_t hello_limit = 4096;

  void await_activity() const {
    std::vector<pollfd> entries{{listener_.get(), POLLIN, 0}};
    for (const Link& link : strangers_) entries.push_back(link.interest());
    for (const Link& link : admitted_.links) entries.push_back(link.interest());
    (void)::poll(entries.data(), entries.size(), 100);
  }

  /// Admits or drops a connection once it has spoken.
  bool interview(Link& stranger) {
    auto hello = stranger.receive();
    if (!hello) return false;
    Link link = std::exchange(stranger, {});
    std::uint64_t rank = 0;
    std::uint64_t size = 0;
    Host host;
    try {
      if (hello->type() != MessageType::hello || hello->number() != protocol) return false;
      if (hello->text() != ticket_.job) {
        link.send(
            Failure{.text = cat(ticket_.address.text(), " belongs to another job. Choose another port.")}.message());
        return false;
      }
      rank = hello->number();
      size = hello->number();
      host = {hello->text(), hello->text()};
      deadline_ = std::min(deadline_, now() + static_cast<double>(hello->number()) / 1000);
    } catch (const JobError&) {
      return false;
    }
    if (size != admitted_.links.size() || rank == 0 || rank >= size || admitted_.links[rank].open()) {
      const Failure clash{Failure::Kind::mismatch, cat("a process on ", host.name, " joined as rank ", rank, " of ",
                                                       size, ", but the job has ", counted(ticket_.size, "rank"),
                                                       size == admitted_.links.size() ? " and that one is taken" : "",
                                                       ". Give every process its own rank and the same world size.")};
      link.send(clash.message());
      fail(clash);
    }
    link.set_limit(Link::member_limit);
    admitted_.links[rank] = std::move(link);
    admitted_.hosts[rank] = std::move(host);
    return true;
  }

  void watch_members() {
    for (std::size_t rank = 1; rank < admitted_.links.size(); ++rank) {
      Link& link = admitted_.links[rank];
      if (!link.open()) continue;
      (void)link.receive();
      if (!link.open())
        fail({.text = cat("rank ", rank, " on ", admitted_.hosts[rank].name, " died during start-up.")});
    }
  }

  [[noreturn]] void give_up() {
    std::vector<int> missing;
    for (int rank = 1; rank < ticket_.size; ++rank) {
      if (!admitted_.links[static_cast<std::size_t>(rank)].open()) missing.push_back(rank);
    }
    fail({Failure::Kind::timeout,
          cat(numbered("rank", missing), " of ", ticket_.size, " did not join at ", ticket_.address.text(), " within ",
              ticket_.timeout, " s. Check that all ranks were started, with this address, or raise ACCEL_TIMEOUT.")});
  }

  [[noreturn]] void fail(const Failure& failure) {
    for (Link& link : admitted_.links) link.send(failure.message());
    failure.raise();
  }

  const Ticket& ticket_;
  Fd listener_;
  double deadline_;
  Admitted admitted_;
  std::vector<Link> strangers_;
};

/// Any other rank's side.
inline Admitted apply_to_main(const Ticket& ticket) {
  const double deadline = now() + ticket.timeout;
  const std::string me = who({.rank = ticket.rank, .size = ticket.size});
  Link link(connect_within(ticket.address, ticket.timeout));
  const Host host = Host::current();
  // Rank 0 knows who is missing, so it is told when this rank gives up, and is given a moment to answer.
  const auto patience_ms = static_cast<std::uint64_t>(std::max(deadline - now(), 0.0) * 1000);
  link.send(
      Message(MessageType::hello, protocol, ticket.job, ticket.rank, ticket.size, host.name, host.id, patience_ms));
  const bool connected = link.open();
  while (link.open() && now() < deadline + 2) {
    await(link.fd(), link.interest().events, 0.1);
    link.flush();
    auto answer = link.receive();
    if (!answer) continue;
    if (answer->type() != MessageType::welcome) Failure::read(*answer).raise();
    Admitted admitted{ticket.rank, {}, {}};
    for (int rank = 0; rank < ticket.size; ++rank) admitted.hosts.push_back({answer->text(), answer->text()});
    admitted.links.push_back(std::move(link));
    return admitted;
  }
  if (connected && !link.open())
    throw JobError(cat(me, ": rank 0 at ", ticket.address.text(), " died during start-up."));
  throw TimeoutError(cat(me, ": rank 0 did not answer at ", ticket.address.text(), " within ", ticket.timeout,
                         " s. Check that it was started, with this address, or raise ACCEL_TIMEOUT."));
}

inline Admitted admit(Ticket& ticket) {
  require(ticket.size >= 1 && ticket.size <= max_world_size && ticket.rank >= 0 && ticket.rank < ticket.size,
          "cannot join as rank ", ticket.rank, " of ", ticket.size, ". A job has 1 to ", max_world_size,
          " ranks, numbered from 0.");
  if (ticket.size > 1) return ticket.rank == 0 ? Reception(ticket).run() : apply_to_main(ticket);
  Admitted alone{0, {Host::current()}, {}};
  alone.links.emplace_back();
  return alone;
}

}  // namespace accel::detail
