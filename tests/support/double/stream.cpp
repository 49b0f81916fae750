// Streams and events. Each stream has a thread, which starts work as late as it can: when someone waits for it, or when
// its lag is over. A host that reads a result without waiting therefore sees the old value every time.
#include <algorithm>
#include <cstdio>
#include <thread>

#include "machine.hpp"

namespace cuda_double {
namespace {

void demand(const Work& work) {
  if (work.done || work.stream->wanted >= work.number) return;
  work.stream->wanted = work.number;
  work.stream->wake.notify_one();
}

bool has_work_due(const Stream& stream) {
  if (stream.queue.empty()) return false;
  return stream.destroyed || stream.queue.front()->number <= stream.wanted || stream.queue.front()->due <= Clock::now();
}

void run_front(Lock& lock, Stream& stream) {
  const auto work = stream.queue.front();
  sanitizer::acquire(&work->issued);
  if (work->after) {
    await(lock, work->after, "a stream");
    sanitizer::acquire(&work->after->finished);
    work->after = nullptr;
  }
  if (work->run && lock.gpu(stream.device).ruin == cudaSuccess) {
    lock.held().unlock();
    work->run();
    lock.held().lock();
  }
  work->run = nullptr;
  sanitizer::release(&work->finished);
  work->done = true;
  stream.queue.pop_front();
  if (work->number <= stream.wanted) stream.progress.notify_all();
}

void serve(std::shared_ptr<Stream>& stream) {
  Lock lock;
  while (!stream->destroyed || !stream->queue.empty()) {
    if (stream->queue.empty()) {
      stream->wake.wait(lock.held());
    } else if (!has_work_due(*stream)) {
      stream->wake.wait_until(lock.held(), stream->queue.front()->due);
    } else {
      if (lock->running_streams++ == 0) set_sealed(lock, false);
      while (has_work_due(*stream)) run_front(lock, *stream);
      if (--lock->running_streams == 0) set_sealed(lock, true);
    }
  }
  stream->last = nullptr;
  stream = nullptr;
}

Event* find_event(const Call& call, cudaEvent_t handle) {
  const auto found = call->events.find(handle);
  return found != call->events.end() ? &found->second : call.refuse(nullptr, "no such event");
}

cudaError_t wait_for_stream(const char* name, cudaStream_t handle, bool block) {
  Call call(name);
  if (const auto error = call.begin()) return error;
  if (const auto error = require_no_capture(call)) return error;
  const auto stream = call.stream(handle);
  if (!stream) return call.fail(cudaErrorInvalidResourceHandle);
  if (stream->capture) return stream->capture->invalidated = true, call.fail(cudaErrorStreamCaptureUnsupported);
  return host_wait(call, std::shared_ptr(stream->last), block);
}

cudaError_t wait_for_event(const char* name, cudaEvent_t handle, bool block) {
  Call call(name);
  while (call.gpu(call.device()).frees > 0) {
    std::condition_variable().wait_for(call.held(), std::chrono::milliseconds(1));
  }
  if (const auto error = call.begin()) return error;
  if (const auto error = require_no_capture(call)) return error;
  const Event* event = find_event(call, handle);
  return event ? host_wait(call, std::shared_ptr(event->record), block) : call.fail(cudaErrorInvalidResourceHandle);
}

}  // namespace

std::shared_ptr<Work> enqueue(Lock& lock, const std::shared_ptr<Stream>& stream, std::function<void()> run,
                              std::shared_ptr<Work> after) {
  auto work = std::make_shared<Work>(Work{.run = std::move(run),
                                          .after = std::move(after),
                                          .stream = stream,
                                          .number = stream->last ? stream->last->number + 1 : 1,
                                          .step = lock.gpu(stream->device).step,
                                          .due = Clock::now() + std::chrono::milliseconds(lock->settings.lag_ms)});
  if (stream->capture) {
    if (work->run) stream->capture->nodes.push_back(std::move(work->run));
    work->capture = stream->capture;
    work->done = true;
    return work;
  }
  Gpu& gpu = lock.gpu(stream->device);
  work->path = std::max(stream->last ? stream->last->path : Path{}, work->after ? work->after->path : Path{});
  work->path.length += work->run ? 1 : 0;
  if (stream->priority == 0 && work->path.reset == gpu.resets) gpu.counters.critical_path = work->path.length;
  sanitizer::release(&work->issued);
  if (stream->queue.empty()) stream->wake.notify_one();
  stream->queue.push_back(work);
  return stream->last = work;
}

void await(Lock& lock, std::shared_ptr<Work> work, const char* waiter) {  // NOLINT(*-value-param): outlives the wait.
  demand(*work);
  const std::chrono::seconds patience(lock->settings.hang_seconds);
  if (work->stream->progress.wait_for(lock.held(), patience, [&] { return work->done; })) return;
  die(std::string(waiter) + " has been blocked for " + std::to_string(patience.count()) + " s by work on GPU " +
      std::to_string(work->stream->device) + ". On real hardware it would hang for ever.");
}

cudaError_t host_wait(Call& call, const std::shared_ptr<Work>& work, bool block) {
  if (!work) return cudaSuccess;
  if (work->capture) return work->capture->invalidated = true, call.fail(cudaErrorCapturedEvent);
  Gpu& gpu = call.gpu(work->stream->device);
  const bool bystander = !block && gpu.observed != std::thread::id() && gpu.observed != std::this_thread::get_id();
  if (bystander && !work->done) return cudaErrorNotReady;
  if (bystander) return gpu.ruin == cudaSuccess ? cudaSuccess : call.fail(gpu.ruin);
  gpu.count_wait(work->step);
  demand(*work);
  if (block) {
    await(call, work, call.name());
  } else if (!work->done) {
    // Here a spinning host would take the core from the very thread that it waits for.
    work->stream->progress.wait_for(call.held(), std::chrono::milliseconds(1));
    return cudaErrorNotReady;
  }
  sanitizer::acquire(&work->finished);
  return gpu.ruin == cudaSuccess ? cudaSuccess : call.fail(gpu.ruin);
}

cudaError_t wait_for_device(Call& call, int device) {
  std::vector<std::shared_ptr<Work>> newest;
  for (const auto& [handle, stream] : call->streams) {
    if (stream->device == device) newest.push_back(stream->last);
  }
  newest.insert(newest.end(), call.gpu(device).orphans.begin(), call.gpu(device).orphans.end());
  cudaError_t result = cudaSuccess;
  for (const auto& work : newest) result = std::max(result, host_wait(call, work, true));
  std::erase_if(call.gpu(device).orphans, [&](const auto& work) { return std::ranges::count(newest, work) != 0; });
  return result;
}

}  // namespace cuda_double

using namespace cuda_double;

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int priority) {
  const Call call("cudaStreamCreate");
  if (const auto error = call.begin(cudaErrorMemoryAllocation)) return error;
  if (flags != cudaStreamNonBlocking) {
    return call.refuse(call.fail(cudaErrorInvalidValue), "a stream without cudaStreamNonBlocking waits for stream 0");
  }
  auto stream = std::make_shared<Stream>();
  stream->device = call.device();
  stream->priority = std::clamp(priority, -5, 0);
  *handle = call.new_handle<cudaStream_t>();
  call->streams[*handle] = stream;
  ++call.counters().allocations;
  std::thread([stream]() mutable { serve(stream); }).detach();
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return cudaStreamCreateWithPriority(handle, flags, 0);
}

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* priority) {
  const Call call(__func__);
  const auto stream = call.stream(handle);
  if (!stream) return call.fail(cudaErrorInvalidResourceHandle);
  *priority = stream->priority;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  const Call call(__func__);
  const auto stream = call.stream(handle);
  if (!stream) return call.fail(cudaErrorInvalidResourceHandle);
  stream->destroyed = true;  // As in CUDA, its work still runs.
  stream->wake.notify_one();
  if (stream->last) call.gpu(stream->device).orphans.push_back(stream->last);
  ++call.gpu(stream->device).counters.releases;
  call->streams.erase(handle);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) { return wait_for_stream(__func__, handle, true); }

cudaError_t cudaStreamQuery(cudaStream_t handle) { return wait_for_stream(__func__, handle, false); }

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event_handle, unsigned /*flags*/) {
  Call call(__func__);
  if (const auto error = call.begin()) return error;
  const auto stream = call.stream(handle);
  const auto* event = find_event(call, event_handle);
  if (!stream || event == nullptr) return call.fail(cudaErrorInvalidResourceHandle);
  if (!event->record) return call.refuse(call.fail(cudaErrorInvalidValue), "the event was never recorded");
  ++call.gpu(stream->device).counters.stream_waits;
  if (event->record->capture) stream->capture = event->record->stream->capture;  // As in CUDA, it joins the capture.
  if (call.strikes("drop-wait", stream->device)) {
    std::fprintf(stderr, "cuda double: dropped a stream wait\n");
  } else {
    enqueue(call, stream, nullptr, event->record);
  }
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned /*flags*/) {
  const Call call("cudaEventCreate");
  if (const auto error = call.begin(cudaErrorMemoryAllocation)) return error;
  *handle = call.new_handle<cudaEvent_t>();
  call->events[*handle] = {.device = call.device(), .record = nullptr};
  ++call.counters().allocations;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  const Call call(__func__);
  const auto* event = find_event(call, handle);
  if (event == nullptr) return call.fail(cudaErrorInvalidResourceHandle);
  ++call.gpu(event->device).counters.releases;
  call->events.erase(handle);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  Call call(__func__);
  if (const auto error = call.begin()) return error;
  auto* event = find_event(call, handle);
  const auto stream = event != nullptr ? call.stream(stream_handle, event->device) : nullptr;
  if (!stream) return call.fail(cudaErrorInvalidResourceHandle);
  event->record = enqueue(call, stream, nullptr);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) { return wait_for_event(__func__, handle, true); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = 0;  // No timing comes from the double.
  return std::max(cudaEventQuery(start), cudaEventQuery(end));
}

cudaError_t cudaEventQuery(cudaEvent_t handle) { return wait_for_event(__func__, handle, false); }
