/// @file
/// Ordered messages between the first ranks of the hosts, over Gloo's synchronous pairs. The calling thread does the
/// sending and receiving, so no thread is woken and no message is announced first.
///
/// A message's Gloo slot is 32 bits of its call's hash, so the calls are compared at no cost: Gloo throws, before it
/// writes anything, at a slot that is not expected.
#pragma once

#include <accel/detail/comm/busy_wait.hpp>
#include <accel/detail/comm/gloo/host_layout.hpp>
#include <accel/detail/comm/gloo/session.hpp>

#include <gloo/common/logging.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace accel::detail {

class HostConnections {
 public:
  /// A collective call. Only the first rank of each host connects, and only that may use the members below `connected`.
  /// `longest` is the wish for `longest_message`.
  HostConnections(GroupContext& group, const HostLayout& layout, std::size_t longest)
      : group_(group),
        me_(layout.of(group.world().rank).host),
        peers_(layout.leaders.size()),
        polled_(peers_.size()),
        longest_(longest) {
    if (layout.leaders[me_] == group.world().rank) {
      session_.emplace(group, static_cast<int>(me_), static_cast<int>(peers_.size()));
    }
    std::vector<std::string> addresses(peers_.size());
    set_up_each([&](int host) { addresses[static_cast<std::size_t>(host)] = session_->listen_for(host); });
    swap_addresses(layout, addresses);
    set_up_each([&](int host) {
      std::string& address = addresses[static_cast<std::size_t>(host)];
      address = session_->context()->connect(host, address);
      session_->context()->getPair(host)->setSync(true, false);
    });
    swap_addresses(layout, addresses);  // Nothing is sent before all pairs are synchronous.
    set_up_each([&](int host) { open(host, addresses[static_cast<std::size_t>(host)]); });
  }

  /// The most bytes in a message. Such a one fits a writable socket, so sends never block, and two hosts that send to
  /// each other cannot deadlock.
  [[nodiscard]] std::size_t longest_message() const noexcept { return longest_; }

  [[nodiscard]] bool connected() const noexcept { return session_.has_value(); }

  /// These only note a message, which `wait` moves. One receive from a host may be open at a time.
  void send(std::size_t host, const std::byte* data, std::size_t bytes) {
    peers_[host].outgoing.push_back({const_cast<std::byte*>(data), bytes, ++sends_});
  }
  void receive(std::size_t host, std::byte* data, std::size_t bytes) { peers_[host].incoming = {data, bytes}; }

  /// How many sends there have been.
  [[nodiscard]] std::uint64_t sends() const noexcept { return sends_; }

  /// Returns when the receives have come, and the first `sends` sends have gone. Later ones go if there is room.
  void wait(const Call& call, std::uint64_t sends) {
    const auto is_done = [sends](const Peer& peer) {
      return !peer.incoming && (peer.outgoing.empty() || peer.outgoing.front().number > sends);
    };
    // A stream's worker sleeps at once, because the model is meant to have the core meanwhile.
    const bool may_spin = std::this_thread::get_id() == first_thread_;
    bool agreed = true;
    session_->run(call, [&] {
      while (agreed) {
        if (std::all_of(peers_.begin(), peers_.end(), is_done)) {
          if (!poll(0)) return;
        } else if (!(may_spin && busy_wait_.until([this] { return poll(0); })) && !poll(-1)) {
          continue;
        }
        agreed = move_messages(static_cast<int>(call.hash));
      }
    });
    if (!agreed) group_.report_mismatch(call);
  }

  /// Waits for the other hosts to end their connections too.
  void linger() noexcept {
    for (const Peer& peer : peers_) (void)::shutdown(peer.socket, SHUT_WR);
    const double end = now() + static_cast<double>(GlooSession::linger_time.count());
    for (const Peer& peer : peers_) {
      if (peer.socket >= 0) (void)await(peer.socket, POLLIN, std::max(0.0, end - now()));
    }
  }

 private:
  struct Outgoing {
    std::byte* data;
    std::size_t bytes;
    std::uint64_t number;
  };

  struct Peer {
    gloo::transport::Pair* pair = nullptr;
    int socket = -1;
    std::vector<Outgoing> outgoing;
    std::optional<std::span<std::byte>> incoming;
  };

  /// Asks for a send buffer, and returns the size that the system allows.
  static std::size_t widen_send_buffer(int socket) {
    int bytes = 1 << 20;
    socklen_t size = sizeof bytes;
    check_errno(::setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &bytes, size), "widening a socket's send buffer");
    check_errno(::getsockopt(socket, SOL_SOCKET, SO_SNDBUF, &bytes, &size), "widening a socket's send buffer");
    const int unlimited =
        INT_MAX;  // A system's lower limit on unsent bytes would make a send block with room to spare.
    check_errno(::setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unlimited, size),
                "widening a socket's send buffer");
    // SO_BUF_LOCK, since Linux 5.14: the buffer may still grow by itself, as a long or fast link needs.
    constexpr int buffer_lock = 72;
    const int unlocked = 0;
    (void)::setsockopt(socket, SOL_SOCKET, buffer_lock, &unlocked, sizeof unlocked);
    return static_cast<std::size_t>(bytes);
  }

  /// All hosts go from the lowest up, so none waits in a circle.
  template <class Step>
  void set_up_each(const Step& step) {
    for (std::size_t host = 0; host < peers_.size() && session_; ++host) {
      if (host != me_) session_->run(group_.job().newest_call(), [&] { step(static_cast<int>(host)); });
    }
  }

  /// A collective call, which replaces this host's address for each other by that one's for it. All ranks also learn
  /// how long a message may be.
  void swap_addresses(const HostLayout& layout, std::vector<std::string>& addresses) {
    const Fd trial(check_errno(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "making a socket"));
    Message mine(MessageType::text, widen_send_buffer(trial.get()));
    for (std::size_t host = 0; host < peers_.size() && session_; ++host) mine.add(addresses[host]);
    const auto all = group_.all_gather_text(mine.bytes(), "connections between hosts");
    for (std::size_t host = 0; host < peers_.size(); ++host) {
      Message theirs = Message::parse(all[static_cast<std::size_t>(layout.leaders[host])]);
      // A socket is reported writable when a third of its buffer is free.
      longest_ = std::min<std::size_t>(longest_, theirs.number() / 4 / 64 * 64);
      for (std::size_t other = 0; other <= me_; ++other) addresses[host] = theirs.text();
    }
  }

  /// Gloo fits a socket's send buffer to the longest message so far, which would leave room for just one. So the
  /// longest goes first, and the buffer is widened after it.
  void open(int host, const std::string& address) {
    Peer& peer = peers_[static_cast<std::size_t>(host)];
    peer.pair = session_->context()->getPair(host).get();
    peer.socket = session_->find_socket(host, address);
    std::vector<char> blank(longest_);
    for (const bool lower_sends : {true, false}) {
      if (lower_sends == (static_cast<int>(me_) < host)) {
        peer.pair->createSendBuffer(0, blank.data(), blank.size())->send();
      } else {
        peer.pair->createRecvBuffer(0, blank.data(), blank.size())->waitRecv();
      }
    }
    (void)widen_send_buffer(peer.socket);
  }

  /// Whether a message can move. A wait without a limit ends when the session breaks the connections.
  bool poll(int milliseconds) noexcept {
    bool any = false;
    for (std::size_t host = 0; host < peers_.size(); ++host) {
      const Peer& peer = peers_[host];
      const auto events = static_cast<short>((peer.incoming ? POLLIN : 0) | (peer.outgoing.empty() ? 0 : POLLOUT));
      polled_[host] = {events != 0 ? peer.socket : -1, events, 0};
      any = any || events != 0;
    }
    return any && ::poll(polled_.data(), polled_.size(), milliseconds) > 0;
  }

  /// Returns false at a message of another call. Each host starts with its neighbour, so not all send to one at once.
  bool move_messages(int slot) {
    const std::size_t hosts = peers_.size();
    const auto can = [this](std::size_t host, int event) { return (polled_[host].revents & (event | POLLHUP)) != 0; };
    for (std::size_t host = (me_ + 1) % hosts; host != me_; host = (host + 1) % hosts) {
      std::vector<Outgoing>& outgoing = peers_[host].outgoing;
      if (outgoing.empty() || !can(host, POLLOUT)) continue;
      peers_[host].pair->createSendBuffer(slot, outgoing.front().data, outgoing.front().bytes)->send();
      outgoing.erase(outgoing.begin());
    }
    for (std::size_t host = 0; host < hosts; ++host) {
      Peer& peer = peers_[host];
      if (!peer.incoming || !can(host, POLLIN)) continue;
      try {
        peer.pair->createRecvBuffer(slot, peer.incoming->data(), peer.incoming->size())->waitRecv();
      } catch (const gloo::EnforceNotMet&) {
        return false;
      }
      peer.incoming.reset();
    }
    return true;
  }

  GroupContext& group_;
  std::size_t me_;
  std::vector<Peer> peers_;  // These two are by host.
  std::vector<pollfd> polled_;
  std::size_t longest_;
  std::uint64_t sends_ = 0;
  BusyWait busy_wait_{20};
  std::thread::id first_thread_ = std::this_thread::get_id();
  std::optional<GlooSession> session_;
};

}  // namespace accel::detail
