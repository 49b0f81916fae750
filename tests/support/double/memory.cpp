// Device and pinned memory. Each allocation is a mapping of its own, full of NaN and followed by a closed page.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "machine.hpp"

namespace cuda_double {
namespace {

constexpr std::size_t cuda_alignment = 256;

/// Where an allocation lies in its mapping: as near the closed page as CUDA's alignment allows.
struct Placement {
  explicit Placement(std::size_t bytes)
      : page(static_cast<std::size_t>(sysconf(_SC_PAGESIZE))),
        open((bytes + page - 1) / page * page),
        offset((open - bytes) / cuda_alignment * cuda_alignment) {}
  std::byte* mapping_of(const std::byte* data) const { return const_cast<std::byte*>(data) - offset; }

  std::size_t page;
  std::size_t open;
  std::size_t offset;
};

/// Allocating and freeing can wait for the NCCL kernels of every GPU in the process. Here they always do.
void wait_for_collectives(Call& call) {
  for (const auto& [communicator, work] : std::map(call->last_collectives)) await(call, work, call.name());
}

cudaError_t allocate(const char* name, void** data, std::size_t bytes, bool pinned, bool stream_ordered = false) {
  Call call(name);
  if (const auto error = call.begin(cudaErrorMemoryAllocation)) return error;
  *data = nullptr;
  if (bytes == 0) return cudaSuccess;
  if (const auto error = require_no_capture(call)) return error;
  if (!stream_ordered) wait_for_collectives(call);
  Gpu& gpu = call.gpu(call.device());
  const std::size_t total = call->settings.memory_mb << 20U;
  if (bytes > total || (!pinned && gpu.used_bytes + bytes > total)) return call.fail(cudaErrorMemoryAllocation);

  const Placement place(bytes);
  void* mapping = mmap(nullptr, place.open + place.page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return call.fail(cudaErrorMemoryAllocation);
  auto* first = static_cast<std::byte*>(mapping);
  mprotect(first + place.open, place.page, PROT_NONE);
  std::memset(first, 0xff, place.open);  // A NaN in every floating type.
  sanitizer::poison(first, place.open);
  sanitizer::unpoison(first + place.offset, bytes);
  if (!pinned && call->settings.seal && call->running_streams == 0) mprotect(first, place.open, PROT_NONE);

  *data = first + place.offset;
  call->allocations[first + place.offset] = {.bytes = bytes, .device = call.device(), .pinned = pinned};
  gpu.used_bytes += pinned ? 0 : bytes;
  ++gpu.counters.allocations;
  return cudaSuccess;
}

bool starts_allocation(const Call& call, const void* data, bool pinned) {
  const auto* found = allocation_at(call, data);
  return (found != nullptr && found->first == data && found->second.pinned == pinned) ||
         call.refuse(false, "the pointer is not from the matching allocator");
}

void unmap(const Lock& lock, const void* data) {
  const auto [first, allocation] = *allocation_at(lock, data);
  const Placement place(allocation.bytes);
  sanitizer::unpoison(place.mapping_of(first), place.open);
  munmap(place.mapping_of(first), place.open + place.page);
  lock->allocations.erase(first);
  lock.gpu(allocation.device).used_bytes -= allocation.pinned ? 0 : allocation.bytes;
  ++lock.gpu(allocation.device).counters.releases;
}

cudaError_t release(const char* name, void* data, bool pinned) {
  Call call(name);
  if (data == nullptr) return call.begin();
  if (const auto error = require_no_capture(call)) return error;
  if (!starts_allocation(call, data, pinned)) return call.fail(cudaErrorInvalidValue);
  const int device = allocation_at(call, data)->second.device;
  ++call.gpu(device).frees;
  if (call.gpu(device).ruin == cudaSuccess) wait_for_collectives(call);
  const cudaError_t result = wait_for_device(call, device);
  --call.gpu(device).frees;
  unmap(call, data);
  return result;
}

enum class Kind { pageable, pinned, device };

Kind kind_of(const Call& call, const void* data) {
  const auto* found = allocation_at(call, data);
  if (found == nullptr) return Kind::pageable;
  return found->second.pinned ? Kind::pinned : Kind::device;
}

bool in_bounds(const Call& call, const void* data, std::size_t bytes, int device, const char* role) {
  const auto* found = allocation_at(call, data);
  if (found == nullptr) return data != nullptr || call.refuse(false, std::string(role) + " is null");
  if (!found->second.pinned) return call.on_device(data, bytes, device, role);
  return static_cast<const std::byte*>(data) + bytes <= found->first + found->second.bytes ||
         call.refuse(false, std::string(role) + " runs past the end of its pinned allocation");
}

}  // namespace

const std::pair<const std::byte* const, Allocation>* allocation_at(const Lock& lock, const void* data) {
  const auto* byte = static_cast<const std::byte*>(data);
  auto found = lock->allocations.upper_bound(byte);
  if (found == lock->allocations.begin()) return nullptr;
  --found;
  return byte < found->first + found->second.bytes ? &*found : nullptr;
}

void set_sealed(const Lock& lock, bool sealed) {
  if (!lock->settings.seal) return;
  for (const auto& [data, allocation] : lock->allocations) {
    const Placement place(allocation.bytes);
    if (!allocation.pinned) mprotect(place.mapping_of(data), place.open, sealed ? PROT_NONE : PROT_READ | PROT_WRITE);
  }
}

}  // namespace cuda_double

using namespace cuda_double;

cudaError_t cudaMalloc(void** data, size_t bytes) { return allocate(__func__, data, bytes, false); }

cudaError_t cudaMallocHost(void** data, size_t bytes) { return allocate(__func__, data, bytes, true); }

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned /*flags*/) { return cudaMallocHost(data, bytes); }

cudaError_t cudaFree(void* data) { return release(__func__, data, false); }

cudaError_t cudaFreeHost(void* data) { return release(__func__, data, true); }

cudaError_t cudaMallocAsync(void** data, size_t bytes, cudaStream_t /*stream*/) {
  return allocate(__func__, data, bytes, false, true);
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t handle) {
  Call call(__func__);
  const auto stream = call.stream(handle);
  if (!stream || !starts_allocation(call, data, false)) return call.fail(cudaErrorInvalidValue);
  enqueue(call, stream, [data] { unmap(Lock(), data); });
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const Call call(__func__);
  if (const auto error = call.begin()) return error;
  *total = call->settings.memory_mb << 20U;
  *free = *total - call.gpu(call.device()).used_bytes;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data) {
  const Call call(__func__);
  if (const auto error = call.begin()) return error;
  *attributes = {};
  attributes->type = cudaMemoryTypeUnregistered;
  attributes->device = cudaInvalidDeviceId;
  if (const auto* found = allocation_at(call, data)) {
    attributes->type = found->second.pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = found->second.device;
  }
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t handle) {
  Call call(__func__);
  if (const auto error = call.begin()) return error;
  const auto stream = call.stream(handle);
  if (!stream) return call.fail(cudaErrorInvalidResourceHandle);
  if (bytes == 0) return cudaSuccess;
  if (!call.on_device(data, bytes, stream->device, "the target")) return call.fail(cudaErrorInvalidValue);
  ++call.gpu(stream->device).counters.copies;
  enqueue(call, stream, [=] {
    sanitizer::writes(data, bytes);
    std::memset(data, value, bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind direction, cudaStream_t handle) {
  Call call(__func__);
  if (const auto error = call.begin()) return error;
  const auto stream = call.stream(handle);
  if (!stream) return call.fail(cudaErrorInvalidResourceHandle);
  if (bytes == 0) return cudaSuccess;
  if (!in_bounds(call, to, bytes, stream->device, "the target") ||
      !in_bounds(call, from, bytes, stream->device, "the source")) {
    return call.fail(cudaErrorInvalidValue);
  }
  const Kind source = kind_of(call, from);
  const Kind target = kind_of(call, to);
  const int actual = (source == Kind::device ? 2 : 0) + (target == Kind::device ? 1 : 0);  // As cudaMemcpyKind counts.
  if (direction != cudaMemcpyDefault && direction != actual) {
    return call.refuse(call.fail(cudaErrorInvalidValue), "the pointers do not match the direction");
  }
  if (overlap(to, bytes, from, bytes)) {
    return call.refuse(call.fail(cudaErrorInvalidValue), "source and target overlap");
  }
  Gpu& gpu = call.gpu(stream->device);
  ++gpu.counters.copies;

  if (source == Kind::pageable && target == Kind::device) {
    // CUDA stages the data before it returns. It may wait for the stream to do so, but one cannot rely on that.
    gpu.count_wait(gpu.step);
    sanitizer::reads(from, bytes);
    enqueue(call, stream, [to, staged = std::string(static_cast<const char*>(from), bytes)] {
      sanitizer::writes(to, staged.size());
      std::memcpy(to, staged.data(), staged.size());
    });
    return cudaSuccess;
  }
  const auto work = enqueue(call, stream, [=] {
    sanitizer::reads(from, bytes);
    sanitizer::writes(to, bytes);
    std::memcpy(to, from, bytes);
  });
  const bool blocks = target == Kind::pageable || actual == cudaMemcpyHostToHost;
  return blocks ? host_wait(call, work, true) : cudaSuccess;
}
