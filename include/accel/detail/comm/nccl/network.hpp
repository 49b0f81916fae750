/// @file
/// Says which network NCCL uses between hosts, because a missing plugin silently means TCP at a fraction of the speed.
/// NCCL has no call for this, so it is inferred from what the process holds once a communicator is up: a network
/// plugin stays loaded, and an RDMA device open, only if it works.
#pragma once

#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/control/group_context.hpp>
#include <accel/detail/device/cuda/inventory.hpp>

#include <unistd.h>
#include <array>
#include <cstdlib>
#include <string>
#include <string_view>

namespace accel::detail {

struct NcclNetwork {
  std::string name;
  bool efa = false;
  int efa_devices = 0;  ///< That the host has, used or not.
};

inline std::string link_target(const std::string& path) {
  std::array<char, 512> target{};
  return ::readlink(path.c_str(), target.data(), target.size() - 1) < 0 ? "" : target.data();
}

/// `forced` is NCCL_NET, under which NCCL fails rather than use another network. `root` is where /proc and /sys are.
inline NcclNetwork find_nccl_network(std::string_view forced, const std::string& root = "") {
  const std::string maps = read_file(root + "/proc/self/maps", std::size_t{64} << 20U).value_or("");
  const std::size_t start = maps.find("libnccl-net");
  const std::string plugin = start == std::string::npos ? "" : maps.substr(start, maps.find('\n', start) - start);

  bool efa = false;
  bool rdma = false;
  for (const std::string& fd : list_folder(root + "/proc/self/fd")) {
    const std::string file = link_target(cat(root, "/proc/self/fd/", fd));
    if (!file.starts_with("/dev/infiniband/uverbs")) continue;
    const auto driver = link_target(cat(root, "/sys/class/infiniband_verbs/", base_name(file), "/device/driver"));
    (base_name(driver) == "efa" ? efa : rdma) = true;
  }

  NcclNetwork network{"TCP sockets", false, count_pci_devices(root + "/sys", "0x1d0f", "device", "0xefa")};
  if (forced == "Socket" || forced == "socket") return network;
  network.efa = efa && !plugin.empty();
  if (network.efa) {
    network.name = "EFA, through " + plugin;
  } else if (rdma) {
    network.name = plugin.empty() ? "InfiniBand or RoCE" : "InfiniBand or RoCE, with " + plugin;
  } else if (!plugin.empty()) {
    network.name = "the plugin " + plugin + ", without RDMA";
  }
  return network;
}

inline std::string unused_efa_warning(const NcclNetwork& network, std::string_view host) {
  if (network.efa || network.efa_devices == 0) return {};
  return cat(host, " has ", counted(network.efa_devices, "EFA device"), ", but NCCL uses ", network.name,
             ", which is several times slower. Put aws-ofi-nccl's libnccl-net.so on LD_LIBRARY_PATH (or set "
             "NCCL_NET_PLUGIN=ofi), and give a container /dev/infiniband. NCCL_DEBUG=INFO shows NCCL's reasons.");
}

inline void report_nccl_network(const GroupContext& group) {
  const World& world = group.world();
  if (!group.is_world() || world.local_size == world.size || world.local_rank != 0) return;
  const char* forced = std::getenv("NCCL_NET");
  const NcclNetwork network = find_nccl_network(forced != nullptr ? forced : "");
  if (world.rank == 0) notice("between hosts NCCL uses ", network.name);
  const std::string warning = unused_efa_warning(network, group.host(world.rank).name);
  if (!warning.empty()) warn(warning);
}

}  // namespace accel::detail
