// The machine's settings, its lock, and the checks that every call starts with.
#include "machine.hpp"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>

namespace cuda_double {
namespace {

constexpr int max_gpus = 64;

bool parse(std::string_view text, int& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() && number >= 0;
}

int variable(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  if (text != nullptr && *text == '/' && std::ifstream(text) >> otherwise) return otherwise;
  if (text != nullptr && !parse(text, otherwise)) die(std::string(name) + "=" + text + " is not a whole number");
  return otherwise;
}

std::string_view take_until(std::string_view& text, char separator) {
  const auto head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

std::vector<Fault> parse_faults(std::string_view text) {
  std::vector<Fault> faults;
  while (!text.empty()) {
    auto entry = take_until(text, ',');
    Fault fault{.what = std::string(take_until(entry, ':'))};
    int nth = 0;
    if (!parse(take_until(entry, '@'), nth) || nth == 0 || (!entry.empty() && !parse(entry, fault.physical))) {
      die("the fault for " + fault.what + " is not of the form WHAT:N or WHAT:N@GPU, with N from 1");
    }
    fault.nth = nth;
    faults.push_back(fault);
  }
  return faults;
}

std::string uuid_text(int physical) {
  std::string text = "GPU";
  const auto uuid = uuid_of(physical);
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    for (const int shift : {4, 0}) text += "0123456789abcdef"[(uuid.bytes[i] >> shift) & 15];
  }
  return text;
}

/// As in CUDA, the list ends at its first entry that names no GPU, and a repeated GPU voids it.
std::vector<int> visible_gpus(int gpus) {
  std::vector<int> visible;
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  for (int i = 0; list == nullptr && i < gpus; ++i) visible.push_back(i);
  for (std::string_view rest = list != nullptr ? list : ""; !rest.empty();) {
    const auto entry = take_until(rest, ',');
    int physical = -1;
    for (int i = 0; i < gpus; ++i) {
      if (entry == std::to_string(i) || (entry.size() > 4 && uuid_text(i).starts_with(entry))) physical = i;
    }
    if (physical < 0) break;
    if (std::count(visible.begin(), visible.end(), physical) != 0) return {};
    visible.push_back(physical);
  }
  return visible;
}

void apply_settings(Machine& machine, const Settings& settings) {
  if (settings.gpus > max_gpus) die("it has at most " + std::to_string(max_gpus) + " GPUs");
  machine.settings = settings;
  machine.faults = parse_faults(settings.faults);
  machine.faults_struck = 0;
  machine.complaints.clear();
  machine.gpus.resize(max_gpus);
  machine.visible = 0;
  for (const int physical : visible_gpus(settings.gpus)) {
    Gpu& gpu = machine.gpus[static_cast<std::size_t>(machine.visible++)];
    gpu.physical = physical;
    gpu.ruin = cudaSuccess;
    gpu.counters = {};
    gpu.observed = {};
    gpu.calls.clear();
  }
}

/// Never destroyed: stream threads are still waiting on it when the process exits.
Machine& the_machine() {
  static Machine& machine = []() -> Machine& {
    auto* made = new Machine;
    apply_settings(*made, settings_from_environment());
    pthread_atfork([] { sanitizer::hide(), the_machine().mutex.lock(); },
                   [] { the_machine().mutex.unlock(), sanitizer::show(); },
                   [] {
                     the_machine().forked = the_machine().initialized;
                     the_machine().mutex.unlock();
                     sanitizer::show();
                   });
    return *made;
  }();
  return machine;
}

}  // namespace

void die(const std::string& report) {
  std::fprintf(stderr, "cuda double: %s\n", report.c_str());
  std::abort();
}

ThreadState& this_thread_state() {
  thread_local ThreadState state;
  return state;
}

std::uint64_t host_identity() {
  std::array<char, 256> name{};
  struct stat network{};
  gethostname(name.data(), name.size() - 1);
  stat("/proc/self/ns/net", &network);
  const char* chosen = std::getenv("CUDA_DOUBLE_HOST");
  return std::hash<std::string>{}(name.data() + std::to_string(network.st_ino) + (chosen != nullptr ? chosen : ""));
}

cudaUUID_t uuid_of(int physical) {
  cudaUUID_t uuid{};
  const std::uint64_t host = host_identity();
  uuid.bytes[0] = static_cast<char>(physical);
  std::memcpy(uuid.bytes + 8, &host, sizeof host);
  return uuid;
}

Lock::Lock() {
  sanitizer::hide();
  machine_ = &the_machine();
  held_ = std::unique_lock(machine_->mutex);
}

Lock::~Lock() {
  held_.unlock();
  sanitizer::show();
}

bool Lock::strikes(std::string_view what, int device) const {
  if (machine_->faults.empty()) return false;
  const std::int64_t nth = ++gpu(device).calls[std::string(what)];
  const bool struck = std::any_of(machine_->faults.begin(), machine_->faults.end(), [&](const Fault& fault) {
    return fault.what == what && fault.nth == nth && (fault.physical < 0 || fault.physical == gpu(device).physical);
  });
  machine_->faults_struck += struck ? 1 : 0;
  return struck;
}

void Lock::complain(const std::string& text) const {
  std::fprintf(stderr, "cuda double: %s\n", text.c_str());
  machine_->complaints.push_back(text);
}

Call::Call(const char* name) : name_(name), device_(this_thread_state().device) {}

cudaError_t Call::begin(cudaError_t injected) const {
  const Call& call = *this;
  if (call->settings.driver / 1000 < CUDART_VERSION / 1000) return fail(cudaErrorInsufficientDriver);
  if (call->forked) return fail(cudaErrorInitializationError);
  if (!call->initialized) apply_settings(*call.operator->(), Settings(call->settings));  // Visibility is read now.
  call->initialized = true;
  if (call->visible == 0) return fail(cudaErrorNoDevice);
  if (gpu(device_).ruin != cudaSuccess) return fail(gpu(device_).ruin);
  return strikes(name_, device_) ? fail(injected) : cudaSuccess;
}

cudaError_t Call::fail(cudaError_t error) const { return this_thread_state().last_error = error; }

std::shared_ptr<Stream> Call::stream(cudaStream_t handle) const {
  const auto found = (*this)->streams.find(handle);
  if (found != (*this)->streams.end()) return found->second;
  const bool is_default = handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
  return refuse(nullptr, is_default ? "the default stream is not ordered against the others" : "no such stream");
}

std::shared_ptr<Stream> Call::stream(cudaStream_t handle, int device) const {
  auto found = stream(handle);
  if (!found || found->device == device) return found;
  return refuse(nullptr, "the stream belongs to GPU " + std::to_string(found->device) + ", not " +  //
                             std::to_string(device));
}

bool Call::on_device(const void* data, std::size_t bytes, int device, const char* role) const {
  const auto* found = allocation_at(*this, data);
  if (found == nullptr || found->second.pinned) return refuse(false, std::string(role) + " is not device memory");
  if (found->second.device != device) return refuse(false, std::string(role) + " is on another GPU");
  const auto offset = static_cast<std::size_t>(static_cast<const std::byte*>(data) - found->first);
  if (bytes <= found->second.bytes - offset) return true;
  return refuse(false, std::string(role) + " runs " + std::to_string(offset + bytes - found->second.bytes) +
                           " bytes past the end of its allocation");
}

Settings settings_from_environment() {
  const Settings usual;
  const char* faults = std::getenv("CUDA_DOUBLE_FAULTS");
  return {.gpus = variable("CUDA_DOUBLE_GPUS", usual.gpus),
          .capability = variable("CUDA_DOUBLE_CAPABILITY", usual.capability),
          .memory_mb = static_cast<std::size_t>(variable("CUDA_DOUBLE_MEMORY_MB", static_cast<int>(usual.memory_mb))),
          .driver = variable("CUDA_DOUBLE_DRIVER", CUDART_VERSION),
          .nccl = variable("CUDA_DOUBLE_NCCL", usual.nccl),
          .lag_ms = variable("CUDA_DOUBLE_LAG_MS", usual.lag_ms),
          .hang_seconds = variable("CUDA_DOUBLE_HANG_SECONDS", usual.hang_seconds),
          .seal = variable("CUDA_DOUBLE_SEAL", 0) != 0,
          .faults = faults != nullptr ? faults : ""};
}

void configure(const Settings& settings) {
  const Lock lock;
  set_sealed(lock, false);
  apply_settings(*lock.operator->(), settings);
}

Counters counters() { return Call("counters").counters(); }

void reset_counters() {
  const Call call(__func__);
  call.counters() = {};
  call.gpu(call.device()).observed = std::this_thread::get_id();
  const Path start{.reset = ++call.gpu(call.device()).resets};
  for (const auto& [handle, stream] : call->streams) {
    if (stream->device == call.device() && stream->priority < 0 && stream->last) stream->last->path = start;
  }
  thread_local const struct Leaver {
    ~Leaver() {
      const Lock lock;
      for (Gpu& gpu : lock->gpus) {
        if (gpu.observed == std::this_thread::get_id()) gpu.observed = {};
      }
    }
  } leaver;
}

void next_step() { ++Lock().gpu(this_thread_state().device).step; }

std::vector<std::string> take_complaints() { return std::exchange(Lock()->complaints, {}); }

void inject(const std::string& faults) {
  const Call call(__func__);
  call->faults = parse_faults(faults);
  call.gpu(call.device()).calls.clear();
}

int faults_struck() { return Lock()->faults_struck; }

bool initialized() { return Lock()->initialized; }

}  // namespace cuda_double
