#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace laggard {

// Builds a protocol buffer, field by field.
class ProtoMessage {
 public:
  ProtoMessage& Number(int field, uint64_t value) {
    Varint(field << 3);
    Varint(value);
    return *this;
  }
  ProtoMessage& Bytes(int field, std::string_view bytes) {
    Varint(field << 3 | 2);
    Varint(bytes.size());
    bytes_ += bytes;
    return *this;
  }
  ProtoMessage& Nested(int field, const ProtoMessage& message) {
    return Bytes(field, message.bytes_);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  void Varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }

  std::string bytes_;
};

}  // namespace laggard
