// Capturing a stream's work in a graph, and replaying it.
#include <utility>

#include "machine.hpp"

namespace cuda_double {
namespace {

/// By the handles of graphs and of their runnable forms.
std::map<const void*, std::shared_ptr<Capture>>& graphs() {
  static auto& all = *new std::map<const void*, std::shared_ptr<Capture>>;
  return all;
}

cudaError_t destroy_graph(const char* name, const void* handle) {
  const Call call(name);
  return graphs().erase(handle) != 0 ? cudaSuccess : call.refuse(call.fail(cudaErrorInvalidValue), "no such graph");
}

}  // namespace

cudaError_t require_no_capture(const Call& call) {
  const cudaStreamCaptureMode mine = this_thread_state().capture_mode;
  for (const auto& [handle, stream] : call->streams) {
    Capture* capture = stream->capture.get();
    if (capture == nullptr || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    const bool both_global = mine == cudaStreamCaptureModeGlobal && capture->mode == cudaStreamCaptureModeGlobal;
    if (both_global || (mine != cudaStreamCaptureModeRelaxed && capture->thread == std::this_thread::get_id())) {
      capture->invalidated = true;
      return call.fail(cudaErrorStreamCaptureUnsupported);
    }
  }
  return cudaSuccess;
}

}  // namespace cuda_double

using namespace cuda_double;

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, this_thread_state().capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const Call call(__func__);
  const auto stream = call.stream(handle);
  if (!stream || stream->capture) return call.fail(cudaErrorIllegalState);
  stream->capture = std::make_shared<Capture>(Capture{mode, std::this_thread::get_id()});
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  const Call call(__func__);
  const auto stream = call.stream(handle);
  if (!stream) return call.fail(cudaErrorInvalidResourceHandle);
  *status = !stream->capture               ? cudaStreamCaptureStatusNone
            : stream->capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                           : cudaStreamCaptureStatusActive;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const Call call(__func__);
  const auto stream = call.stream(handle);
  const auto capture = stream ? stream->capture : nullptr;
  *graph = nullptr;
  if (!capture) return call.fail(cudaErrorIllegalState);
  for (const auto& [other_handle, other] : call->streams) {
    if (other->capture == capture) other->capture = nullptr;
  }
  if (capture->invalidated) return call.fail(cudaErrorStreamCaptureInvalidated);
  graphs()[*graph = call.new_handle<cudaGraph_t>()] = capture;
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  const Call call(__func__);
  if (!graphs().contains(graph) || nodes != nullptr) return call.fail(cudaErrorInvalidValue);
  *count = graphs()[graph]->nodes.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* runnable, cudaGraph_t graph, unsigned long long /*flags*/) {
  const Call call(__func__);
  if (!graphs().contains(graph)) return call.refuse(call.fail(cudaErrorInvalidValue), "no such graph");
  graphs()[*runnable = call.new_handle<cudaGraphExec_t>()] = graphs()[graph];
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t handle) {
  Call call(__func__);
  const auto stream = call.stream(handle);
  if (!stream || !graphs().contains(runnable)) return call.fail(cudaErrorInvalidValue);
  for (const auto& node : graphs()[runnable]->nodes) enqueue(call, stream, node);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy_graph(__func__, graph); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) { return destroy_graph(__func__, runnable); }
