/// @file
/// Puts a CPU engine's work on a stream.
#pragma once

#include <accel/detail/comm/collective.hpp>
#include <accel/device/cpu/cpu.hpp>

#include <span>
#include <vector>

namespace accel::detail {

template <class Engine>
void run_on_stream(Engine& engine, const Collective& collective, Cpu::Stream& stream) {
  if (stream.is_inline()) return engine.run(collective);
  stream.run([&engine, collective] { engine.run(collective); });
}

/// A worker gets a copy of the list.
template <class Engine>
void run_on_stream(Engine& engine, std::span<const PeerTransfer> transfers, Cpu::Stream& stream) {
  if (stream.is_inline()) return engine.exchange(transfers);
  stream.run([&engine, list = std::vector(transfers.begin(), transfers.end())] { engine.exchange(list); });
}

}  // namespace accel::detail
