#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

namespace laggard::cuda {

// A fixed number of items that never change once added, for any number of threads, with no lock.
// An item has a `key`, which need not be unique.
template <typename Item, size_t kSlots>
class InternTable {
 public:
  InternTable() = default;
  ~InternTable() {
    for (const auto& slot : slots_) delete slot.load();
  }
  InternTable(const InternTable&) = delete;
  InternTable& operator=(const InternTable&) = delete;

  // The slot of the item with this key that `matches`, or else of a new one from `make`. Returns
  // kSlots if there is no room.
  uint32_t FindOrAdd(uint64_t key, auto&& matches, auto&& make) {
    std::unique_ptr<Item> made;
    for (size_t probe = 0; probe < kSlotsProbed; ++probe) {
      const uint32_t slot = (key + probe) % kSlots;
      Item* item = slots_[slot].load(std::memory_order_acquire);
      if (item == nullptr) {
        if (!made) made = std::make_unique<Item>(make());
        if (slots_[slot].compare_exchange_strong(item, made.get())) {
          [[maybe_unused]] Item* now_owned_by_the_slot = made.release();
          return slot;
        }
      }
      if (item->key == key && matches(*item)) return slot;
    }
    return kSlots;
  }

  // Null for kSlots.
  const Item* At(uint32_t slot) const { return slot < kSlots ? slots_[slot].load() : nullptr; }

 private:
  static constexpr size_t kSlotsProbed = 128;

  std::array<std::atomic<Item*>, kSlots> slots_{};
};

}  // namespace laggard::cuda
