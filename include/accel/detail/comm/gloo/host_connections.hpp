/// @file
/// Gloo's collectives between hosts, made by the first rank of each.
#pragma once

#include <accel/detail/comm/gloo/session.hpp>
#include <accel/detail/comm/shm/combine.hpp>

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <vector>

namespace accel::detail {

class HostConnections {
 public:
  static constexpr const char* purpose = "connections between hosts";

  /// `leaders` are the first ranks of the hosts, this one among them. The others make one `all_gather_text` meanwhile.
  HostConnections(GroupContext& group, const std::vector<int>& leaders, int host)
      : session_(group, host, static_cast<int>(leaders.size())) {
    const int hosts = session_.context()->size;
    Message mine(MessageType::text);
    for (int peer = 0; peer < hosts; ++peer) mine.add(peer == host ? "" : session_.listen_for(peer));
    const auto all = group.all_gather_text(mine.bytes(), purpose);
    session_.run(group.job().newest_call(), [&] {
      for (int peer = 0; peer < hosts; ++peer) {
        Message addresses = Message::parse(all[static_cast<std::size_t>(leaders[static_cast<std::size_t>(peer)])]);
        for (int skipped = 0; skipped < host; ++skipped) (void)addresses.text();
        if (peer != host) session_.context()->connect(peer, addresses.text());
      }
    });
  }

  /// In place. Every host ends with the same bits, since one host computes each element.
  void all_reduce(const Call& call, std::byte* data, std::size_t count, ReduceOp op, Simd simd) {
    session_.run(call, [&] {
      gloo::AllreduceOptions options(session_.context());
      switch (size_of(call.type)) {  // Gloo wants only the size of an element.
        case 1: options.setOutput(reinterpret_cast<std::uint8_t*>(data), count); break;
        case 2: options.setOutput(reinterpret_cast<std::uint16_t*>(data), count); break;
        case 4: options.setOutput(reinterpret_cast<std::uint32_t*>(data), count); break;
        default: options.setOutput(reinterpret_cast<std::uint64_t*>(data), count);
      }
      options.setReduceFunction([simd, op, type = call.type](void* out, const void* a, const void* b, std::size_t n) {
        const std::array sources{static_cast<const std::byte*>(a), static_cast<const std::byte*>(b)};
        combine(simd, type, op, {sources, static_cast<std::byte*>(out), nullptr, n});
      });
      gloo::allreduce(options);
    });
  }

  /// In place: `data` has `bytes` for each host.
  void all_gather(const Call& call, void* data, std::size_t bytes) {
    session_.run(call, [&] {
      gloo::AllgatherOptions options(session_.context());
      options.setOutput(static_cast<char*>(data), bytes * static_cast<std::size_t>(session_.context()->size));
      gloo::allgather(options);
    });
  }

  void broadcast(const Call& call, void* data, std::size_t bytes, int root_host) {
    session_.run(call, [&] {
      gloo::BroadcastOptions options(session_.context());
      options.setOutput(static_cast<char*>(data), bytes);
      options.setRoot(root_host);
      gloo::broadcast(options);
    });
  }

  void linger() noexcept {
    try {
      const NoSigpipe no_sigpipe;
      std::vector<char> marks(static_cast<std::size_t>(session_.context()->size));
      gloo::AllgatherOptions options(session_.context());
      options.setOutput(marks.data(), marks.size());
      options.setTag(1);
      options.setTimeout(GlooSession::linger_time);
      gloo::allgather(options);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): they have gone, or have had time enough.
    }
  }

 private:
  GlooSession session_;
};

}  // namespace accel::detail
