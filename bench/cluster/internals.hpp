/// @file
/// What cluster_check's processes use of accel::detail: the launchers' variables, the rendezvous and its connections.
#pragma once

#include "../common/internals.hpp"

#include <accel/detail/device/inventory.hpp>
#include <accel/detail/net/connection.hpp>
#include <accel/detail/net/socket.hpp>

namespace bench::cluster {

using accel::detail::Address;
using accel::detail::await;
using accel::detail::Candidate;
using accel::detail::Connection;
using accel::detail::Message;
using accel::detail::message_of;
using accel::detail::MessageType;
using accel::detail::notice;
using accel::detail::random_token;
using accel::detail::sleep_for;
using accel::detail::Stopwatch;

}  // namespace bench::cluster
