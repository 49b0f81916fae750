// What accel concludes from a host's /proc and /sys, here made up in a folder.
#include <doctest/doctest.h>
#include <support/errors.hpp>
#include <support/scratch.hpp>

#include <accel/detail/comm/nccl/network.hpp>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "backend_under_test.hpp"

namespace test::host {

namespace fs = std::filesystem;
using accel::detail::cat;

struct Host {
  Host() { ::unsetenv("CUDA_VISIBLE_DEVICES"); }

  void write(const std::string& file, const std::string& text) const {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text << '\n';
  }

  void link(const std::string& file, const std::string& target) const {
    fs::create_directories((root / file).parent_path());
    fs::create_symlink(target, root / file);
  }

  void add_card(const char* vendor, const char* device, const char* kind) {
    const std::string folder = cat("sys/bus/pci/devices/0000:", 10 + cards++, ":00.0/");
    write(folder + "vendor", vendor);
    write(folder + "device", device);
    write(folder + "class", kind);
  }

  void open_rdma_device(const std::string& driver) const {
    link("proc/self/fd/9", "/dev/infiniband/uverbs0");
    link("sys/class/infiniband_verbs/uverbs0/device/driver", "../../../bus/pci/drivers/" + driver);
  }

  [[nodiscard]] auto judge(const accel::detail::CudaCount& count) const { return gpu_inventory(count, root / "sys"); }
  [[nodiscard]] auto network(const char* forced = "") const { return accel::detail::find_nccl_network(forced, root); }

  Scratch scratch;
  fs::path root = scratch.path();
  int cards = 0;
};

TEST_CASE_FIXTURE(Host, "only a machine without GPUs falls to the CPU: one whose GPUs are unusable is an error") {
  add_card("0x10de", "0x1af1", "0x068000");  // An NVSwitch.
  add_card("0x1d0f", "0x1111", "0x030000");  // Another maker's display.
  CHECK(judge({.status = cudaErrorInsufficientDriver}).summary == "there is no NVIDIA driver");
  CHECK(judge({.status = cudaErrorNoDevice, .driver = 13000}).summary == "the NVIDIA driver finds no GPU");

  add_card("0x10de", "0x20b0", "0x030200");
  check_throws<accel::DeviceError>([&] { (void)judge({.status = cudaErrorInsufficientDriver}); },
                                   {"has 1 NVIDIA GPU, but no driver", "--gpus all", "ACCEL_BACKEND=shm"});
  check_throws<accel::DeviceError>([&] { (void)judge({.status = cudaErrorNoDevice, .driver = 13000}); },
                                   {"the driver offers none"});
  check_throws<accel::DeviceError>([&] { (void)judge({.status = cudaErrorSystemDriverMismatch, .driver = 13000}); },
                                   {"the GPUs cannot be used", "nvidia-smi"});
}

TEST_CASE_FIXTURE(Host, "EFA hardware that NCCL does not use gets a warning") {
  using accel::detail::unused_efa_warning;
  CHECK(network().name == "TCP sockets");
  CHECK(unused_efa_warning(network(), "algo-1").empty());

  add_card("0x1d0f", "0xec20", "0x020000");  // The ordinary network card.
  for (int i = 0; i < 4; ++i) add_card("0x1d0f", "0xefa0", "0x020000");
  check_mentions(unused_efa_warning(network(), "algo-1"), {"algo-1 has 4 EFA devices", "uses TCP sockets"});

  write("proc/self/maps", "7f00-7f01 r-xp 0 103:01 7 /opt/amazon/ofi-nccl/lib/libnccl-net.so\n7f01-7f02 rw-p 0 0:0 0");
  check_mentions(unused_efa_warning(network(), "algo-1"), {"the plugin libnccl-net.so, without RDMA"});

  open_rdma_device("efa");
  CHECK(network().name == "EFA, through libnccl-net.so");
  CHECK(unused_efa_warning(network(), "algo-1").empty());
  check_mentions(unused_efa_warning(network("Socket"), "algo-1"), {"uses TCP sockets"});
}

TEST_CASE_FIXTURE(Host, "InfiniBand is told from EFA by its driver") {
  open_rdma_device("mlx5_core");
  CHECK(network().name == "InfiniBand or RoCE");
}

}  // namespace test::host
