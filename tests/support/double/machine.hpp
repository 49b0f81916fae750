/// @file
/// The state of the pretended machine. One lock guards all of it; every entry point takes the lock through `Call`.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>

#include "cuda_double.hpp"
#include "sanitizer.hpp"

namespace cuda_double {

using Clock = std::chrono::steady_clock;

struct Stream;

/// A graph that is being captured. It is a list, as the order of issue satisfies every dependency.
struct Capture {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id thread;
  bool invalidated = false;
  std::vector<std::function<void()>> nodes{};
};

/// The longest chain of operations that leads to some work from the newest reset of the counters that it follows.
struct Path {
  std::int64_t reset = 0;
  std::int64_t length = 0;
  auto operator<=>(const Path&) const = default;
};

/// One entry of a stream. Its addresses `issued` and `finished` stand for the two moments in ThreadSanitizer.
struct Work {
  std::function<void()> run;    ///< Called unlocked and hidden. Empty for a record or a wait.
  std::shared_ptr<Work> after;  ///< Work of another stream that must finish first.
  std::shared_ptr<Stream> stream;
  std::uint64_t number = 0;
  std::int64_t step = 0;
  Clock::time_point due;
  bool done = false;
  std::shared_ptr<Capture> capture{};  ///< Set if it went into a graph instead of the stream.
  Path path{};
  std::int64_t issued = 0;
  std::int64_t finished = 0;
};

struct Stream {
  int device = 0;
  int priority = 0;
  std::deque<std::shared_ptr<Work>> queue;  ///< The front is running, or next to.
  std::shared_ptr<Work> last;
  std::uint64_t wanted = 0;  ///< Work up to this number has a waiter, and so does not lag.
  bool destroyed = false;
  std::shared_ptr<Capture> capture;
  std::condition_variable wake;
  std::condition_variable progress;
};

struct Event {
  int device = 0;
  std::shared_ptr<Work> record;
};

struct Allocation {
  std::size_t bytes = 0;
  int device = 0;
  bool pinned = false;
};

struct Gpu {
  int physical = 0;  ///< Its index before CUDA_VISIBLE_DEVICES.
  std::size_t used_bytes = 0;
  cudaError_t ruin = cudaSuccess;  ///< A kernel's fault, which every later call repeats.
  int frees = 0;                   ///< Threads inside cudaFree, which holds up the others' queries.
  bool flips = false;              ///< Its collectives get a bit wrong.
  std::int64_t step = 0;
  std::int64_t resets = 0;
  std::vector<std::shared_ptr<Work>> orphans;  ///< The last work of destroyed streams.
  Counters counters;
  std::map<std::string, std::int64_t, std::less<>> calls;
  std::thread::id observed;  ///< The thread whose waits count.

  void count_wait(std::int64_t step_of_work) {
    if (std::this_thread::get_id() != observed) return;
    ++counters.host_waits;
    counters.youngest_wait = std::min(counters.youngest_wait, step - step_of_work);
  }
};

struct Fault {
  std::string what;
  std::int64_t nth = 0;
  int physical = -1;
};

struct Machine {
  std::mutex mutex;
  Settings settings;
  std::vector<Fault> faults;
  int faults_struck = 0;
  std::deque<Gpu> gpus;  ///< Never shrinks, because handles may outlive `configure`.
  int visible = 0;
  bool initialized = false;
  bool forked = false;  ///< This process was forked from one that had initialized CUDA.
  int running_streams = 0;
  std::map<const std::byte*, Allocation> allocations;
  std::map<cudaStream_t, std::shared_ptr<Stream>> streams;
  std::map<cudaEvent_t, Event> events;
  std::map<const void*, std::shared_ptr<Work>> last_collectives;  ///< By communicator.
  std::vector<void*> spare_stacks;  ///< Of kernels' threads. Mapping them anew would be most of a short test's time.
  std::uintptr_t handles = 0;
  std::vector<std::string> complaints;
};

/// The machine's lock, out of ThreadSanitizer's sight.
class Lock {
 public:
  Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock();

  Machine* operator->() const { return machine_; }
  [[nodiscard]] Gpu& gpu(int device) const { return machine_->gpus[static_cast<std::size_t>(device)]; }
  [[nodiscard]] std::unique_lock<std::mutex>& held() { return held_; }

  /// Counts one `what` on the device, and says whether a fault is set for it.
  [[nodiscard]] bool strikes(std::string_view what, int device) const;
  void complain(const std::string& text) const;

  /// A handle that was never given out before, so that a stale one is always noticed.
  template <class Handle>
  [[nodiscard]] Handle new_handle() const {
    return reinterpret_cast<Handle>(machine_->handles += 64);  // NOLINT(performance-no-int-to-ptr)
  }

 private:
  Machine* machine_ = nullptr;
  std::unique_lock<std::mutex> held_;
};

/// One call from the program.
class Call : public Lock {
 public:
  explicit Call(const char* name);

  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] Counters& counters() const { return gpu(device_).counters; }

  /// Initializes CUDA, and gives the reason why no runtime call can succeed, or this one must fail as `injected`.
  [[nodiscard]] cudaError_t begin(cudaError_t injected = cudaErrorUnknown) const;
  /// Notes the error for cudaGetLastError.
  cudaError_t fail(cudaError_t error) const;
  /// Complains, and passes on the error of whichever library was called.
  template <class Error>
  Error refuse(Error error, const std::string& why) const {
    complain(std::string(name_) + ": " + why);
    return error;
  }

  /// Null, after a complaint, unless `handle` is a live stream of `device`.
  [[nodiscard]] std::shared_ptr<Stream> stream(cudaStream_t handle, int device) const;
  /// Null, after a complaint, unless `handle` is a live stream.
  [[nodiscard]] std::shared_ptr<Stream> stream(cudaStream_t handle) const;
  /// Whether the range lies inside one allocation of `device`. Complains if not.
  [[nodiscard]] bool on_device(const void* data, std::size_t bytes, int device, const char* role) const;

 private:
  const char* name_;
  int device_;
};

struct ThreadState {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
};
ThreadState& this_thread_state();

/// Differs between host names, network namespaces and values of CUDA_DOUBLE_HOST, so that one machine can play several.
[[nodiscard]] std::uint64_t host_identity();
[[nodiscard]] cudaUUID_t uuid_of(int physical);

[[noreturn]] void die(const std::string& report);

// stream.cpp
std::shared_ptr<Work> enqueue(Lock& lock, const std::shared_ptr<Stream>& stream, std::function<void()> run,
                              std::shared_ptr<Work> after = nullptr);
/// Blocks until the work is done. That orders nothing, as far as ThreadSanitizer knows.
void await(Lock& lock, std::shared_ptr<Work> work, const char* waiter);
/// The host's wait for the work, or with `block` false its poll: counted, and an ordering if it succeeds.
cudaError_t host_wait(Call& call, const std::shared_ptr<Work>& work, bool block);
cudaError_t wait_for_device(Call& call, int device);

// graph.cpp
/// For the calls that CUDA forbids during a capture, such as polling and allocating. A failure spoils the capture.
[[nodiscard]] cudaError_t require_no_capture(const Call& call);

// memory.cpp
/// The allocation that holds this byte, and its address; or null.
const std::pair<const std::byte* const, Allocation>* allocation_at(const Lock& lock, const void* data);
/// Closes device memory to the host when the last stream stops, and opens it when the first starts.
void set_sealed(const Lock& lock, bool sealed);

inline bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes) {
  const auto x = reinterpret_cast<std::uintptr_t>(a);
  const auto y = reinterpret_cast<std::uintptr_t>(b);
  return x < y + b_bytes && y < x + a_bytes;
}

}  // namespace cuda_double
