/// @file
/// What a rendezvous gives a rank: every rank's host, and the connections of the control channel.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/net/connection.hpp>
#include <accel/detail/rendezvous/join_request.hpp>

#include <vector>

namespace accel::detail {

struct Roster {
  int rank = 0;
  std::vector<Host> hosts;              ///< By rank.
  std::vector<Connection> connections;  ///< On rank 0, by rank, with none for itself. Elsewhere, the one to rank 0.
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

}  // namespace accel::detail
