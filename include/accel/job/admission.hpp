/// @file
/// Joining: every rank connects to rank 0, which listens only until all have come, and learns who shares its host.
#pragma once

#include <accel/core/clock.hpp>
#include <accel/core/log.hpp>
#include <accel/job/failure.hpp>
#include <accel/job/gate.hpp>
#include <accel/job/link.hpp>
#include <accel/job/socket.hpp>
#include <accel/job/ticket.hpp>
#include <accel/job/world.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

struct Admitted {
  int rank = 0;
  std::vector<Host> hosts;  ///< By rank.
  std::vector<Link> links;  ///< On rank 0, by rank, with none for itself. Elsewhere, the one to rank 0.
};

/// Says when a slow start is worth a line: after 20 s, 40 s, 80 s and so on.
class Reminder {
 public:
  bool due() noexcept {
    if (now() < began_ + interval_) return false;
    interval_ *= 2;
    return true;
  }

 private:
  double began_ = now();
  double interval_ = 20;
};

/// Rank 0's side.
class Reception {
 public:
  Reception(const Ticket& ticket, Fd listener)
      : ticket_(ticket),
        admitted_{0, std::vector(static_cast<std::size_t>(ticket.size), ticket.host_at(listener)), {}},
        gate_(std::move(listener), ticket.job_key()) {
    admitted_.links.resize(admitted_.hosts.size());
  }

  Admitted run() && {
    Reminder reminder;
    for (int present = 1; present < ticket_.size;) {
      if (now() >= deadline_) give_up();
      if (reminder.due()) notice("waiting for ", missing(), " to join at ", ticket_.address.text());
      await_activity();
      for (Gate::Arrival& arrival : gate_.arrivals()) present += let_in(arrival) ? 1 : 0;
      watch_members();
    }
    gate_.close();
    Message welcome(MessageType::welcome);
    for (const Host& host : admitted_.hosts) {
      welcome.add(host.name);
      welcome.add(host.id);
    }
    for (Link& link : admitted_.links) link.send(welcome);
    return std::move(admitted_);
  }

 private:
  void await_activity() const {
    std::vector<pollfd> entries;
    gate_.add_interest(entries);
    for (const Link& link : admitted_.links) entries.push_back(link.interest());
    (void)::poll(entries.data(), entries.size(), 100);
  }

  bool let_in(Gate::Arrival& arrival) {
    auto& [link, hello] = arrival;
    const bool same_size = hello.size == admitted_.links.size();
    if (!same_size || hello.rank == 0 || hello.rank >= hello.size || admitted_.links[hello.rank].open()) {
      const Failure clash{Failure::Kind::mismatch,
                          cat("a process on ", quote(hello.host_name), " joined as ", ticket_.noun, ' ', hello.rank,
                              " of ", hello.size, ", but the job has ", counted(ticket_.size, ticket_.noun),
                              same_size ? " and that one is taken" : "", ". Give every process its own ", ticket_.noun,
                              " number and the same total, and every job its own port or ACCEL_JOB_ID.")};
      link.send(clash.message());
      // With neither an id nor a size in common, nothing says that it is of this job.
      if (same_size || !ticket_.job.empty()) fail(clash);
      if (!std::exchange(warned_, true)) warn(clash.text);
      return false;
    }
    deadline_ = std::min(deadline_, now() + static_cast<double>(hello.patience_ms) / 1000);
    link.set_limit(Link::member_limit);
    admitted_.links[hello.rank] = std::move(link);
    admitted_.hosts[hello.rank] = {std::move(hello.host_name), std::move(hello.host_id)};
    return true;
  }

  void watch_members() {
    for (std::size_t rank = 1; rank < admitted_.links.size(); ++rank) {
      Link& link = admitted_.links[rank];
      if (!link.open()) continue;
      (void)link.receive();
      if (link.open()) continue;
      fail({.text = cat(ticket_.noun, ' ', rank, " on ", admitted_.hosts[rank].name, " died during start-up.")});
    }
  }

  /// "ranks 4-7 of 8".
  [[nodiscard]] std::string missing() const {
    std::vector<int> ranks;
    for (int rank = 1; rank < ticket_.size; ++rank) {
      if (!admitted_.links[static_cast<std::size_t>(rank)].open()) ranks.push_back(rank);
    }
    return cat(numbered(ticket_.noun, ranks), " of ", ticket_.size);
  }

  [[noreturn]] void give_up() {
    fail({Failure::Kind::timeout,
          cat(missing(), " did not join at ", ticket_.address.text(), " within ", ticket_.timeout,
              " s. Check that all ", ticket_.noun, "s were started, with this address, or raise ACCEL_TIMEOUT.")});
  }

  [[noreturn]] void fail(const Failure& failure) {
    for (Link& link : admitted_.links) link.send(failure.message());
    failure.raise();
  }

  const Ticket& ticket_;
  double deadline_ = now() + ticket_.timeout;
  Admitted admitted_;
  Gate gate_;
  bool warned_ = false;
};

/// Any other rank's side. It knocks until the deadline, because rank 0 may start later.
class Applicant {
 public:
  explicit Applicant(Ticket& ticket) : ticket_(ticket) {}

  Admitted run() && {
    bool was_there = false;
    for (double pause = 0.0005;; pause = std::min(pause * 1.3, 0.2)) {
      if (Fd socket = locate() ? try_connect(ticket_.address, std::clamp(deadline_ - now(), 0.1, 3.0)) : Fd()) {
        if (auto admitted = knock(std::move(socket))) return std::move(*admitted);
        was_there = !ticket_.address_may_be_stale;
      } else if (was_there && now() < deadline_) {
        throw JobError(about_main("died during start-up."));
      }
      if (now() >= deadline_) give_up();
      if (reminder_.due()) notice(about_main(resolves() ? "has not answered yet." : "has no address yet."));
      sleep_for(pause);
    }
  }

 private:
  /// Brings the ticket's address up to date, and says whether there is one.
  bool locate() {
    if (!ticket_.locate) return true;
    auto address = ticket_.locate();
    if (address) ticket_.address = std::move(*address);
    return located_ = address.has_value();
  }

  [[nodiscard]] bool resolves() const { return located_ && !resolve(ticket_.address).empty(); }

  /// Nothing if the other side hangs up or is not rank 0.
  std::optional<Admitted> knock(Fd socket) {
    const Host host = ticket_.host_at(socket);
    const std::string dialled = ticket_.address.text();
    Link link(std::move(socket));
    // Rank 0 knows who is missing, so it is told when this rank gives up, and is given a moment to answer.
    const auto patience_ms = static_cast<std::uint64_t>(std::max(deadline_ - now(), 0.0) * 1000);
    link.send(Hello{ticket_.job_key(), static_cast<std::uint64_t>(ticket_.rank),
                    static_cast<std::uint64_t>(ticket_.size), host.name, host.id, patience_ms}
                  .message());
    while (link.open() && now() < deadline_ + 2) {
      const bool active = await(link.fd(), link.interest().events, 0.2);
      link.flush();
      if (auto answer = link.receive()) return read(*answer, host, link);
      if (active || !ticket_.address_may_be_stale || now() >= deadline_) continue;
      if (locate() && ticket_.address.text() != dialled) break;
    }
    return std::nullopt;
  }

  std::optional<Admitted> read(Message& answer, const Host& own, Link& link) const {
    if (answer.type() == MessageType::failed) Failure::read(answer).raise();
    if (answer.type() == MessageType::left && !ticket_.address_may_be_stale) {
      throw JobError(cat(ticket_.address.text(), " belongs to another job. Choose another port with MASTER_PORT."));
    }
    if (answer.type() != MessageType::welcome) return std::nullopt;
    Admitted admitted{ticket_.rank, {}, {}};
    for (int rank = 0; rank < ticket_.size; ++rank) admitted.hosts.push_back({answer.text(), answer.text()});
    admitted.hosts[static_cast<std::size_t>(ticket_.rank)] = own;
    admitted.links.push_back(std::move(link));
    return admitted;
  }

  [[nodiscard]] std::string about_main(std::string_view what) const {
    return cat(ticket_.noun, ' ', ticket_.rank, " of ", ticket_.size, ": ", ticket_.noun, " 0 ",
               located_ ? cat("at ", ticket_.address.text(), ' ') : "", what);
  }

  [[noreturn]] void give_up() const {
    throw TimeoutError(about_main(cat("did not answer within ", ticket_.timeout, " s",
                                      located_ && !resolves() ? ", and its name does not resolve" : "",
                                      ". Check that it was started, with this address, or raise ACCEL_TIMEOUT.")));
  }

  Ticket& ticket_;
  double deadline_ = now() + ticket_.timeout;
  Reminder reminder_;
  bool located_ = true;
};

/// Leaves in the ticket the address at which the ranks met.
inline Admitted admit(Ticket& ticket) {
  require(ticket.size >= 1 && ticket.size <= max_world_size && ticket.rank >= 0 && ticket.rank < ticket.size,
          "cannot join as rank ", ticket.rank, " of ", ticket.size, ". A job has 1 to ", max_world_size,
          " ranks, numbered from 0.");
  if (ticket.rank > 0) return Applicant(ticket).run();
  if (ticket.size > 1) {
    return Reception(ticket, ticket.listener ? std::move(ticket.listener) : listen_on(ticket.address)).run();
  }
  Admitted alone{0, {ticket.host_at({})}, {}};
  alone.links.emplace_back();
  return alone;
}

}  // namespace accel::detail
