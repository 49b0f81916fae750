/// @file
/// Tells the sanitizers what a GPU would do. The symbols are weak, so one plain build of the double serves programs
/// built with ThreadSanitizer, with AddressSanitizer and with neither.
#pragma once

#include <cstddef>

extern "C" {
[[gnu::weak]] void AnnotateIgnoreSyncBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreSyncEnd(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);
[[gnu::weak]] void __tsan_acquire(void* token);
[[gnu::weak]] void __tsan_release(void* token);
[[gnu::weak]] void __tsan_read_range(void* data, std::size_t bytes);
[[gnu::weak]] void __tsan_write_range(void* data, std::size_t bytes);
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* data, std::size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* data, std::size_t bytes);
}

namespace cuda_double::sanitizer {

inline bool watches_threads() { return __tsan_acquire != nullptr; }

/// From `hide` to `show`, ThreadSanitizer sees neither this thread's locks nor its reads and writes. Were the double's
/// locks visible they would order every stream after every other, and no missing wait would be reported.
inline void hide() {
  if (!watches_threads()) return;
  AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
}
inline void show() {
  if (!watches_threads()) return;
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
  AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
}

/// Makes a hidden thread visible for a scope.
struct Shown {
  Shown() { show(); }
  Shown(const Shown&) = delete;
  Shown& operator=(const Shown&) = delete;
  ~Shown() { hide(); }
};

// What follows is for hidden threads: the orderings that CUDA promises, and the memory that a piece of work touches.

inline void release(void* token) {
  const Shown shown;
  if (watches_threads()) __tsan_release(token);
}
inline void acquire(void* token) {
  const Shown shown;
  if (watches_threads()) __tsan_acquire(token);
}
inline void reads(const void* data, std::size_t bytes) {
  const Shown shown;
  if (watches_threads()) __tsan_read_range(const_cast<void*>(data), bytes);
}
inline void writes(void* data, std::size_t bytes) {
  const Shown shown;
  if (watches_threads()) __tsan_write_range(data, bytes);
}

inline void poison(const void* data, std::size_t bytes) {
  if (__asan_poison_memory_region != nullptr) __asan_poison_memory_region(data, bytes);
}
inline void unpoison(const void* data, std::size_t bytes) {
  if (__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(data, bytes);
}

}  // namespace cuda_double::sanitizer
