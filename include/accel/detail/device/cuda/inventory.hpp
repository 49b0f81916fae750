/// @file
/// Counts the GPUs, and tells a machine without any from one whose GPUs cannot be used.
/// Counting initializes CUDA, so a process that is about to start ranks asks a child, which costs one CUDA start-up.
#pragma once

#include <accel/detail/base/fd.hpp>
#include <accel/device/cuda/check.hpp>

#include <dirent.h>
#include <sys/wait.h>
#include <array>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

namespace accel::detail {

/// The entries of a folder, or none if it cannot be read.
inline std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  DIR* folder = ::opendir(path.c_str());
  if (folder == nullptr) return names;
  const std::shared_ptr<DIR> closer(folder, ::closedir);
  while (const dirent* entry = ::readdir(folder)) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  return names;
}

/// How many PCI devices have this vendor and a file `field` that starts with `prefix`.
inline int count_pci_devices(const std::string& sysfs, std::string_view vendor, std::string_view field,
                             std::string_view prefix) {
  int count = 0;
  const std::string bus = sysfs + "/bus/pci/devices/";
  for (const std::string& device : list_folder(bus)) {
    const auto starts = [&](std::string_view file, std::string_view text) {
      return read_file(cat(bus, device, '/', file)).value_or("").starts_with(text);
    };
    count += starts("vendor", vendor) && starts(field, prefix) ? 1 : 0;
  }
  return count;
}

/// What CUDA says.
struct CudaCount {
  cudaError_t status = cudaSuccess;
  int gpus = 0;
  int driver = 0;  ///< The newest CUDA version that the driver supports, or 0 without one.
  std::array<char, 64> model{};
};

inline CudaCount count_gpus_here() noexcept {
  CudaCount count;
  count.status = cudaGetDeviceCount(&count.gpus);
  if (cudaDriverGetVersion(&count.driver) != cudaSuccess) count.driver = 0;
  (void)cudaGetLastError();
  return count;
}

inline CudaCount count_gpus_in_child(int timeout_seconds = 300) {
  std::array<int, 2> ends{};
  check_errno(::pipe2(ends.data(), O_CLOEXEC), "making a pipe");
  const Fd reader(ends[0]);
  Fd writer(ends[1]);
  const pid_t child = check_errno(::fork(), "starting a process to count the GPUs");
  CudaCount count;
  if (child == 0) {
    count = count_gpus_here();
    if (cudaDeviceProp first{}; count.gpus > 0 && cudaGetDeviceProperties(&first, 0) == cudaSuccess) {
      std::string_view(first.name).copy(count.model.data(), count.model.size() - 1);
    }
    ::_exit(write_all(writer.get(), {reinterpret_cast<const char*>(&count), sizeof count}) ? 0 : 1);
  }
  writer = Fd();
  pollfd answer{reader.get(), POLLIN, 0};
  int ready = 0;
  while ((ready = ::poll(&answer, 1, timeout_seconds * 1000)) < 0 && errno == EINTR) {
  }
  const bool answered = ready > 0 && ::read(reader.get(), &count, sizeof count) == sizeof count;
  if (ready <= 0) ::kill(child, SIGKILL);
  while (::waitpid(child, nullptr, ready > 0 ? 0 : WNOHANG) < 0 &&
         errno == EINTR) {  // A wedged driver outlasts a kill.
  }
  if (!answered) throw DeviceError("the NVIDIA driver crashed or hung when asked for its GPUs. Does nvidia-smi work?");
  // A child cannot use CUDA if this process already has, and then there is nothing left to protect.
  return count.status == cudaErrorInitializationError ? count_gpus_here() : count;
}

struct GpuInventory {
  int gpus = 0;
  std::string summary{};  ///< What they are, or why there are none.
};

/// Throws if the machine has GPUs that cannot be used, so that a broken driver never means training on the CPU.
inline GpuInventory gpu_inventory(const CudaCount& count, const std::string& sysfs = "/sys") {
  if (count.status == cudaSuccess && count.gpus > 0) {
    return {count.gpus, counted(count.gpus, "GPU") + (count.model[0] == 0 ? "" : cat(" (", count.model.data(), ')'))};
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-' || std::string_view(visible) == "NoDevFiles")) {
    return {.summary = cat("CUDA_VISIBLE_DEVICES=", quote(visible), " hides every GPU")};
  }

  constexpr std::string_view on_cpu = " To run on the CPU instead, set ACCEL_BACKEND=shm.";
  const auto version = [](int code) { return cat(code / 1000, '.', code % 1000 / 10); };
  const bool no_driver = count.driver == 0 || count.status == cudaErrorStubLibrary;
  const int cards = count_pci_devices(sysfs, "0x10de", "class", "0x03");
  if (no_driver || count.status == cudaErrorNoDevice || count.status == cudaSuccess) {
    if (!no_driver && visible != nullptr) {
      throw DeviceError(cat("CUDA_VISIBLE_DEVICES=", quote(visible),
                            " names no GPU of this machine. nvidia-smi -L lists them.", on_cpu));
    }
    if (cards == 0) return {.summary = no_driver ? "there is no NVIDIA driver" : "the NVIDIA driver finds no GPU"};
    throw DeviceError(cat("this machine has ", counted(cards, "NVIDIA GPU"), ", but ",
                          no_driver ? "no driver can be loaded" : "the driver offers none",
                          ". Check nvidia-smi, start a container with --gpus all, or ask the scheduler for GPUs.",
                          on_cpu));
  }
  if (count.status == cudaErrorInsufficientDriver) {
    throw DeviceError(cat("the NVIDIA driver supports CUDA ", version(count.driver),
                          ", but this program was built with ", version(CUDART_VERSION),
                          count.driver < 12000
                              ? ". Update the driver: accel needs CUDA 12, and so driver 525 or newer."
                              : cat(". Update the driver, or build with CUDA ", version(count.driver), '.'),
                          on_cpu));
  }
  throw DeviceError(cat("the GPUs cannot be used: ", describe(count.status), " Does nvidia-smi work?", on_cpu));
}

}  // namespace accel::detail
