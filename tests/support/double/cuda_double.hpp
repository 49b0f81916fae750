/// @file
/// Controls of the link-time double of the CUDA runtime, NCCL and cuBLAS. The double is test equipment: it runs on the
/// CPU, refuses much that the real libraries let pass, and says nothing about speed. A program that only links it is
/// set up by the variables named below, and needs nothing from this header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace cuda_double {

/// The machine that the double pretends to be. CUDA_VISIBLE_DEVICES (indices or UUIDs) applies on top of it.
struct Settings {
  int gpus = 8;         ///< CUDA_DOUBLE_GPUS. Like the other numbers, it may be the full path of a file with one
  int capability = 80;  ///< CUDA_DOUBLE_CAPABILITY: 70 is a V100
  std::size_t memory_mb = 4096;  ///< CUDA_DOUBLE_MEMORY_MB, for each GPU
  int driver = 13000;            ///< CUDA_DOUBLE_DRIVER: the CUDA version that it supports, or 0 for no driver
  int nccl = 0;                  ///< CUDA_DOUBLE_NCCL: its version, such as 22105 for 2.21.5, or 0 for the header's
  int lag_ms = 20;               ///< CUDA_DOUBLE_LAG_MS: how long work lies in its stream unless someone waits for it
  int hang_seconds = 120;        ///< CUDA_DOUBLE_HANG_SECONDS: a wait this long ends the process with a report
  bool seal = false;             ///< CUDA_DOUBLE_SEAL=1: touching device memory while no stream runs is a segfault

  /// CUDA_DOUBLE_FAULTS: `WHAT:N[@GPU],...` strikes the Nth WHAT on each GPU, or on that one. WHAT is the name of a
  /// function that then fails, or one of
  ///   kernel     the kernel hits an illegal address, which is reported later and ruins the device
  ///   network    the collective never ends, and its communicator reports ncclRemoteError
  ///   stall      the collective never ends, and nothing is reported
  ///   garbage    this collective and all later ones end at once without their results, as after a peer's abort
  ///   flip       this collective and all later ones of the GPU get one bit of a result of 4 KiB or more wrong
  ///   drop-wait  the cudaStreamWaitEvent succeeds and does nothing
  std::string faults{};
};

[[nodiscard]] Settings settings_from_environment();

/// Swaps the machine, between tests. Forgets device errors, counters and complaints.
void configure(const Settings& settings);

/// What the program has asked of one GPU.
struct Counters {
  std::int64_t allocations = 0;  ///< Device memory, pinned memory, streams, events and cuBLAS handles.
  std::int64_t releases = 0;
  std::int64_t kernels = 0;
  std::int64_t blocks = 0;  ///< Of those kernels.
  std::int64_t gemms = 0;
  std::int64_t copies = 0;       ///< Memsets too.
  std::int64_t collectives = 0;  ///< A group's sends and receives count as one, here and for the faults.
  std::int64_t stream_waits = 0;
  /// How many kernels, copies and collectives must run one after another, from the work that was on the communication
  /// stream at the reset to the newest on a compute stream.
  std::int64_t critical_path = 0;
  std::int64_t host_waits = 0;  ///< Synchronizing, polling, and copying pageable memory.
  /// The least number of `next_step` calls between issuing some work and the host's waiting for it.
  std::int64_t youngest_wait = std::numeric_limits<std::int64_t>::max();
};

/// These three are about the calling thread's current device. Only the waits of the thread that last reset the
/// counters are counted, because a watchdog's polls hold up nothing. Nor do those then hasten or order any work.
[[nodiscard]] Counters counters();
void reset_counters();
void next_step();

/// The misuse seen since the last call. Each was also printed, and failed its CUDA call where it could.
[[nodiscard]] std::vector<std::string> take_complaints();

/// Replaces the faults. The calling thread's current device counts its calls from now.
void inject(const std::string& faults);

/// How many faults have been reached.
[[nodiscard]] int faults_struck();

/// Whether this process has made a call that initializes CUDA.
[[nodiscard]] bool initialized();

}  // namespace cuda_double
