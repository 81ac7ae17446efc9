#pragma once

// Contexts and handles are a tag and a number, never an address, so one that is stale or comes
// from another process is harmless.

#include <bit>
#include <cstdint>

#include "plugin/nccl/events.h"

namespace laggard::plugin {

enum class Tag : uint8_t {
  kContext = 0xa1,
  kIgnored,
  kCall,
  kCapturedCall,
  kOperation,
  kChannel,
  kSendOperation,
  kSendStep,
};

inline void* MakeHandle(Tag tag, uint64_t number) {
  return std::bit_cast<void*>(uint64_t{static_cast<uint8_t>(tag)} << 56 | number);
}
inline Tag TagOf(void* handle) { return static_cast<Tag>(std::bit_cast<uint64_t>(handle) >> 56); }
inline uint64_t IdOf(void* handle) { return std::bit_cast<uint64_t>(handle) & kIdMask; }

// A context has its slot in the low 12 bits. Its fingerprint is 12 bits of the communicator's id,
// and so the same in every process; they lie on either side of the communicator's index.
inline void* MakeContext(uint32_t communicator, uint64_t id, uint64_t slot) {
  return MakeHandle(Tag::kContext,
                    (id & 0xff0) << 44 | uint64_t{communicator} << 16 | (id & 0xf) << 12 | slot);
}
inline uint32_t CommunicatorOf(void* context) { return static_cast<uint32_t>(IdOf(context) >> 16); }
inline uint32_t FingerprintOf(void* context) {
  const auto bits = std::bit_cast<uint64_t>(context);
  return (bits >> 44 & 0xff0) | (bits >> 12 & 0xf);
}

}  // namespace laggard::plugin
