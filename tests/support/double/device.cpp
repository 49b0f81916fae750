// The runtime's calls about devices and errors.
#include <dirent.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "machine.hpp"

using cuda_double::Call;
using cuda_double::this_thread_state;

namespace {

constexpr int multiprocessors = 2;  // Few, so that small inputs take several turns of a grid-stride loop.

struct ErrorText {
  const char* name;
  const char* meaning;
};

ErrorText text_of(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return {"cudaSuccess", "no error"};
    case cudaErrorInvalidValue: return {"cudaErrorInvalidValue", "invalid argument"};
    case cudaErrorMemoryAllocation: return {"cudaErrorMemoryAllocation", "out of memory"};
    case cudaErrorInitializationError: return {"cudaErrorInitializationError", "initialization error"};
    case cudaErrorInvalidConfiguration: return {"cudaErrorInvalidConfiguration", "invalid configuration argument"};
    case cudaErrorInsufficientDriver:
      return {"cudaErrorInsufficientDriver", "CUDA driver version is insufficient for CUDA runtime version"};
    case cudaErrorNoDevice: return {"cudaErrorNoDevice", "no CUDA-capable device is detected"};
    case cudaErrorInvalidDevice: return {"cudaErrorInvalidDevice", "invalid device ordinal"};
    case cudaErrorNoKernelImageForDevice:
      return {"cudaErrorNoKernelImageForDevice", "no kernel image is available for execution on the device"};
    case cudaErrorInvalidResourceHandle: return {"cudaErrorInvalidResourceHandle", "invalid resource handle"};
    case cudaErrorNotReady: return {"cudaErrorNotReady", "device not ready"};
    case cudaErrorIllegalAddress: return {"cudaErrorIllegalAddress", "an illegal memory access was encountered"};
    case cudaErrorLaunchFailure: return {"cudaErrorLaunchFailure", "unspecified launch failure"};
    case cudaErrorStreamCaptureUnsupported:
      return {"cudaErrorStreamCaptureUnsupported", "operation not permitted when stream is capturing"};
    case cudaErrorCapturedEvent:
      return {"cudaErrorCapturedEvent", "operation not permitted on an event last recorded in a capturing stream"};
    default: return {"cudaErrorUnknown", "unknown error"};
  }
}

cudaError_t begin_on(const Call& call, int device) {
  if (const auto error = call.begin()) return error;
  return device >= 0 && device < call->visible ? cudaSuccess : call.fail(cudaErrorInvalidDevice);
}

}  // namespace

// The linker sends opendir here, so that the pretended machine does not have the real one's cards. A test that
// has mounted cards of its own sets CUDA_DOUBLE_PCI.
extern "C" DIR* __real_opendir(const char* path);
extern "C" DIR* __wrap_opendir(const char* path) {
  if (!std::string_view(path).starts_with("/sys/bus/pci/") || std::getenv("CUDA_DOUBLE_PCI") != nullptr)
    return __real_opendir(path);
  errno = ENOENT;
  return nullptr;
}

const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }

const char* cudaGetErrorString(cudaError_t error) { return text_of(error).meaning; }

cudaError_t cudaGetLastError() { return std::exchange(this_thread_state().last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return this_thread_state().last_error; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = Call(__func__)->settings.driver;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const Call call(__func__);
  if (const auto error = call.begin()) return error;  // As in CUDA, `count` is left unwritten.
  *count = call->visible;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  const Call call(__func__);
  if (!call->initialized || device < 0 || device >= call->visible || call->forked) {
    if (const auto error = begin_on(call, device)) return error;
  }
  if (call.strikes("cudaSetDevice", device)) return call.fail(cudaErrorUnknown);
  this_thread_state().device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  const Call call(__func__);
  if (!call->initialized || call->visible == 0 || call->forked) {
    if (const auto error = call.begin()) return error;
  }
  *device = call.device();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const Call call("cudaGetDeviceProperties");
  if (const auto error = begin_on(call, device)) return error;
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "CUDA test double");
  properties->uuid = cuda_double::uuid_of(call.gpu(device).physical);
  properties->totalGlobalMem = call->settings.memory_mb << 20U;
  properties->major = call->settings.capability / 10;
  properties->minor = call->settings.capability % 10;
  properties->multiProcessorCount = multiprocessors;
  properties->maxThreadsPerBlock = 1024;
  properties->maxThreadsPerMultiProcessor = 2048;
  properties->warpSize = 32;
  properties->pciBusID = 16 + call.gpu(device).physical;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const Call call(__func__);
  if (const auto error = begin_on(call, device)) return error;
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = call->settings.capability / 10; break;
    case cudaDevAttrComputeCapabilityMinor: *value = call->settings.capability % 10; break;
    case cudaDevAttrMultiProcessorCount: *value = multiprocessors; break;
    default: return call.refuse(call.fail(cudaErrorInvalidValue), "the double does not know this attribute");
  }
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  const Call call(__func__);
  if (const auto error = call.begin()) return error;
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  Call call(__func__);
  if (const auto error = call.begin()) return error;
  return wait_for_device(call, call.device());
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  const Call call(__func__);
  if (const auto error = call.begin(cudaErrorNoKernelImageForDevice)) return error;
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  return cudaSuccess;
}
