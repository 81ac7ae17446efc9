#pragma once

// The bytes inside a block: varints, and fields of (tag, length, content). A reader skips the tags
// that it does not know, so fields can be added without a new format version.

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace laggard::recording {

// Thrown on content that no writer gives.
class MalformedBlock : public std::runtime_error {
 public:
  MalformedBlock() : std::runtime_error("malformed block") {}
};

// Maps small differences of either sign to small numbers. Differences wrap, so any value is exact.
constexpr uint64_t ZigZag(uint64_t value) { return (value << 1) ^ (0 - (value >> 63)); }
constexpr uint64_t UnZigZag(uint64_t value) { return (value >> 1) ^ (0 - (value & 1)); }

inline void PutVarint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

inline void PutField(std::string& out, uint64_t tag, std::string_view content) {
  PutVarint(out, tag);
  PutVarint(out, content.size());
  out.append(content);
}

// Reads bytes that it does not own.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(std::string_view bytes) : at_(bytes.begin()), end_(bytes.end()) {}

  bool done() const { return at_ == end_; }

  // Gives 0 at the end, so trailing zeros need not be stored.
  uint64_t Varint() {
    uint64_t value = 0;
    for (unsigned shift = 0; at_ != end_; shift += 7) {
      const auto byte = static_cast<uint8_t>(*at_++);
      value |= static_cast<uint64_t>(byte & 0x7f) << (shift & 63);
      if (byte < 0x80) break;
    }
    return value;
  }

  // Gives the next field, or false at the end.
  bool NextField(uint64_t& tag, std::string_view& content) {
    if (done()) return false;
    tag = Varint();
    const uint64_t size = Varint();
    if (size > static_cast<uint64_t>(end_ - at_)) throw MalformedBlock();
    content = {at_, size};
    at_ += size;
    return true;
  }

 private:
  const char* at_ = nullptr;
  const char* end_ = nullptr;
};

}  // namespace laggard::recording
