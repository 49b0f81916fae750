/// @file
/// Moves a tensor's bytes between the host and the places where ranks have them, a chunk at a time.
#pragma once

#include <accel/detail/base/crc32.hpp>
#include <accel/detail/checkpoint/file.hpp>
#include <accel/detail/comm/executor.hpp>
#include <accel/detail/step/state.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

namespace accel::detail {

/// This rank's bytes of a tensor, a chunk at a time.
template <Backend B, class Visit>
void read_pieces(ProcessGroup<B>& group, const StateTensor& entry, const Visit& visit) {
  std::string chunk;
  for (const Piece& piece : entry.pieces) {
    for (std::size_t at = 0; at < piece.bytes; at += checkpoint_chunk) {
      std::string_view bytes(static_cast<const char*>(piece.address) + at,
                             std::min(checkpoint_chunk, piece.bytes - at));
      if (!entry.on_host && !B::Device::host_memory) {
        chunk.resize(bytes.size());
        group.executor().streams().transfer(chunk.data(), bytes.data(), bytes.size(), true);
        bytes = chunk;
      }
      visit(bytes);
    }
  }
}

/// Between `chunk`, which is a tensor's bytes from `at` on, and this rank's pieces of it.
template <Backend B>
void copy_pieces(ProcessGroup<B>& group, const StateTensor& entry, std::size_t at, std::string& chunk, bool to_chunk) {
  for (const Piece& piece : entry.pieces) {
    const std::size_t begin = std::max(at, piece.at);
    const std::size_t end = std::min(at + chunk.size(), piece.at + piece.bytes);
    if (begin >= end) continue;
    void* from = static_cast<std::byte*>(piece.address) + (begin - piece.at);
    void* to = chunk.data() + (begin - at);
    if (!to_chunk) std::swap(from, to);
    entry.on_host ? (void)std::memcpy(to, from, end - begin)
                  : group.executor().streams().transfer(to, from, end - begin, to_chunk);
  }
}

/// The CRC-32 of a whole tensor. For a sharded one it is a collective call.
template <Backend B>
std::int64_t checksum_of(ProcessGroup<B>& group, const StateTensor& entry, const Caller& caller) {
  Crc32 crc;
  if (!entry.sharded) read_pieces(group, entry, [&](std::string_view bytes) { crc.add(bytes); });
  std::string chunk;
  for (std::size_t at = 0; entry.sharded && at < entry.header.bytes(); at += checkpoint_chunk) {
    chunk.assign(std::min(checkpoint_chunk, entry.header.bytes() - at), '\0');
    copy_pieces(group, entry, at, chunk, true);
    const Call call{.operation = Operation::all_reduce,
                    .no_timeout = true,
                    .count = chunk.size(),
                    .purpose = "a checksum",
                    .caller = caller};
    group.executor().complete({call, chunk.data(), chunk.data()}, true);  // Other ranks hold zeros, so the sum gathers.
    crc.add(chunk);
  }
  return crc.value();
}

}  // namespace accel::detail
