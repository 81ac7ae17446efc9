#pragma once

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>

namespace laggard::plugin {

// A bounded queue of small records, from any number of threads to one reader. A push never waits
// or allocates; it fails when the ring is full.
class EventRing {
 public:
  static constexpr uint64_t kWords = 1 << 19;  // 4 MiB
  // The low bits of a header are the ring's own: they hold the payload's length.
  static constexpr uint64_t kLengthMask = 15;

  EventRing() {
    void* memory =
        mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    // Otherwise each fork would make the callbacks fault on every page again.
    madvise(memory, kBytes, MADV_DONTFORK);
    words_ = static_cast<uint64_t*>(memory);
  }
  ~EventRing() { munmap(words_, kBytes); }
  EventRing(const EventRing&) = delete;
  EventRing& operator=(const EventRing&) = delete;

  // Counts the records that are still being pushed too.
  uint64_t used_words() const {
    const uint64_t tail = tail_.load(std::memory_order_acquire);
    return head_.load(std::memory_order_relaxed) - tail;
  }
  uint64_t pushed_up_to() const { return head_.load(std::memory_order_relaxed); }
  uint64_t drained_up_to() const { return tail_.load(std::memory_order_relaxed); }

  // Returns the record's position, which only ever rises, or 0 if there is no room.
  template <typename Payload>
  uint64_t Push(uint64_t header, const Payload& payload) {
    constexpr uint64_t kLength = sizeof(Payload) / sizeof(uint64_t);
    static_assert(kLength * sizeof(uint64_t) == sizeof(Payload) && kLength <= kLengthMask);
    uint64_t position = head_.load(std::memory_order_relaxed);
    do {
      if (position + kLength >= tail_.load(std::memory_order_acquire) + kWords) return 0;
    } while (
        !head_.compare_exchange_weak(position, position + 1 + kLength, std::memory_order_relaxed));
    const auto* bytes = reinterpret_cast<const char*>(&payload);
    for (uint64_t i = 0; i < kLength; ++i) {
      std::memcpy(&At(position + 1 + i), bytes + i * sizeof(uint64_t), sizeof(uint64_t));
    }
    std::atomic_ref(At(position)).store(header | kLength, std::memory_order_release);
    return position;
  }

  // Calls `visit(position, header, payload)` for each record that was whole at the start.
  template <typename Visitor>
  void Drain(Visitor&& visit) {
    const uint64_t end = pushed_up_to();
    std::array<uint64_t, kLengthMask> payload{};
    for (uint64_t position = drained_up_to(); position < end;) {
      const std::atomic_ref first_word(At(position));
      const uint64_t header = first_word.load(std::memory_order_acquire);
      if (header == 0) break;
      const uint64_t length = header & kLengthMask;
      for (uint64_t i = 0; i < length; ++i) {
        payload[i] = At(position + 1 + i);
        At(position + 1 + i) = 0;  // any word may be a header on the next lap
      }
      first_word.store(0, std::memory_order_relaxed);
      tail_.store(position + 1 + length, std::memory_order_release);
      visit(position, header, std::span<const uint64_t>(payload.data(), length));
      position += 1 + length;
    }
  }

 private:
  static constexpr size_t kBytes = kWords * sizeof(uint64_t);

  uint64_t& At(uint64_t position) { return words_[position % kWords]; }

  uint64_t* words_ = nullptr;
  alignas(64) std::atomic<uint64_t> head_ = 1;
  alignas(64) std::atomic<uint64_t> tail_ = 1;
};

}  // namespace laggard::plugin
