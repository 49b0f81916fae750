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
#include <vector>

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

/// Between `chunk`, which is a tensor's memory from byte `at` on, and this rank's pieces of it.
template <Backend B>
void copy_memory(ProcessGroup<B>& group, const StateTensor& entry, std::size_t at, std::string& chunk, bool to_chunk) {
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

/// The same for a chunk of whole elements in row-major order, as files have them. The streams must be idle.
template <Backend B>
void copy_pieces(ProcessGroup<B>& group, const StateTensor& entry, std::size_t at, std::string& chunk, bool to_chunk) {
  const std::vector<std::size_t>& shape = entry.header.shape;
  const std::vector<std::size_t>& strides = entry.strides;
  if (strides.empty() || chunk.empty()) return copy_memory(group, entry, at, chunk, to_chunk);
  const std::size_t width = size_of(entry.header.type);
  std::vector<std::size_t> index(shape.size());
  const auto each_element = [&](const auto& visit) {
    std::size_t place = 0;
    for (std::size_t d = shape.size(), rest = at / width; d-- > 0; rest /= shape[d])
      place += (index[d] = rest % shape[d]) * strides[d];
    for (std::size_t i = 0; i < chunk.size(); i += width) {
      visit(chunk.data() + i, place * width);
      for (std::size_t d = shape.size(); d-- > 0; index[d] = 0, place -= shape[d] * strides[d]) {
        place += strides[d];
        if (++index[d] < shape[d]) break;
      }
    }
  };
  const auto exchange_with = [&](char* memory, std::size_t begin) {
    each_element([&](char* element, std::size_t place) {
      char* const stored = memory + (place - begin);
      std::memcpy(to_chunk ? element : stored, to_chunk ? stored : element, width);
    });
  };
  // The elements of a transposed tensor's chunk lie all over it, so copying that span is the last resort.
  if (entry.pieces.empty()) return;
  if (B::Device::host_memory && entry.pieces[0].bytes == entry.header.bytes())
    return exchange_with(static_cast<char*>(entry.pieces[0].address), 0);
  std::size_t begin = SIZE_MAX;
  std::size_t end = 0;
  each_element([&](char* /*element*/, std::size_t place) {
    begin = std::min(begin, place);
    end = std::max(end, place + width);
  });
  std::string memory(end - begin, '\0');
  copy_memory(group, entry, begin, memory, true);
  exchange_with(memory.data(), begin);
  if (!to_chunk) copy_memory(group, entry, begin, memory, false);
}

/// The CRC-32 of a whole tensor. For a sharded one it is a collective call.
template <Backend B>
std::int64_t checksum_of(ProcessGroup<B>& group, const StateTensor& entry, const Caller& caller) {
  Crc32 crc;
  if (!entry.sharded && entry.strides.empty()) {  // Its memory is what a file would hold, so it needs no copy.
    read_pieces(group, entry, [&](std::string_view bytes) { crc.add(bytes); });
    return crc.value();
  }
  std::string chunk;
  for (std::size_t at = 0; at < entry.header.bytes(); at += checkpoint_chunk) {
    chunk.assign(std::min(checkpoint_chunk, entry.header.bytes() - at), '\0');
    copy_pieces(group, entry, at, chunk, true);
    const Call call{.operation = Operation::all_reduce,
                    .no_timeout = true,
                    .count = chunk.size(),
                    .purpose = "a checksum",
                    .caller = caller};
    // Other ranks hold zeros, so the sum gathers.
    if (entry.sharded) group.executor().complete({call, chunk.data(), chunk.data()}, true);
    crc.add(chunk);
  }
  return crc.value();
}

}  // namespace accel::detail
