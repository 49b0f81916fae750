/// @file
/// A rank's newest calls, in a ring. One thread adds to it with a few plain stores, and any other may read it.
#pragma once

#include <accel/detail/control/call.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

namespace accel::detail {

class CallLog {
 public:
  static constexpr std::uint64_t capacity = 4096;

  void add(const Call& call) noexcept {
    const std::uint64_t index = size_.load(std::memory_order_relaxed);
    write(entries_[index % capacity], call, std::make_index_sequence<words>());
    size_.store(index + 1, std::memory_order_release);
    __builtin_prefetch(&entries_[(index + 2) % capacity], 1);  // The ring is larger than the first-level cache.
  }

  [[nodiscard]] std::uint64_t size() const noexcept { return size_.load(std::memory_order_acquire); }

  /// An unnumbered call if there has been none.
  [[nodiscard]] Call newest() const noexcept {
    for (;;) {
      const std::uint64_t size = size_.load(std::memory_order_acquire);
      if (const auto call = size == 0 ? Call{} : read(size - 1)) return *call;
    }
  }

  /// Passes the calls to `visit`, newest first, for as long as it returns true.
  template <class Visitor>
  void visit_backwards(const Visitor& visit) const {
    for (std::uint64_t index = size_.load(std::memory_order_acquire); index > 0; --index) {
      const auto call = read(index - 1);
      if (!call || !visit(*call)) return;
    }
  }

  /// Nothing if that call has not been made, or has been overwritten.
  [[nodiscard]] std::optional<Call> find(const SequenceId& sequence, std::uint64_t number) const noexcept {
    std::optional<Call> found;
    visit_backwards([&](const Call& call) {
      if (call.sequence == sequence && call.number == number) found = call;
      return call.sequence != sequence || call.number > number;
    });
    return found;
  }

 private:
  static constexpr std::size_t words = sizeof(Call) / sizeof(std::uint64_t);
  using Entry = std::array<std::atomic<std::uint64_t>, words>;

  /// Copies a word at a time, without a loop: a wider read of fields that were just written would stall.
  template <std::size_t... Word>
  static void write(Entry& entry, const Call& call, std::index_sequence<Word...> /*words*/) noexcept {
    const auto word_at = [&call](std::size_t index) {
      std::uint64_t word = 0;
      std::memcpy(&word, reinterpret_cast<const std::byte*>(&call) + index * sizeof word, sizeof word);
      return word;
    };
    (entry[Word].store(word_at(Word), std::memory_order_release), ...);
  }

  /// Nothing if the writer has come round to this entry again.
  [[nodiscard]] std::optional<Call> read(std::uint64_t index) const noexcept {
    std::array<std::uint64_t, words> copy{};
    for (std::size_t i = 0; i < words; ++i) copy[i] = entries_[index % capacity][i].load(std::memory_order_acquire);
    if (size_.load(std::memory_order_acquire) >= index + capacity) return std::nullopt;
    return __builtin_bit_cast(Call, copy);
  }

  std::vector<Entry> entries_ = std::vector<Entry>(capacity);
  std::atomic<std::uint64_t> size_ = 0;
};

}  // namespace accel::detail
