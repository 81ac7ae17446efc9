#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/operation.h"
#include "recording/fields.h"

namespace laggard::recording {

// Operations are stored as a table of their recurring shapes and a column for each other field.
std::string EncodeOperations(std::span<const Operation> operations);

// Decodes a few operations at a time, from bytes that must outlive it. Throws MalformedBlock.
class OperationDecoder {
 public:
  static constexpr size_t kColumnCount = 8;

  OperationDecoder() = default;
  explicit OperationDecoder(std::string_view encoded);

  size_t remaining() const { return remaining_; }
  // The `issue_order` of the next operation; there must be one.
  uint64_t PeekIssueOrder() const;
  // Appends up to `most` operations.
  void Decode(size_t most, std::vector<Operation>& out);

  // What an operation is coded against, apart from the last one of its shape.
  struct Previous {
    uint64_t issue_order = 0;
    uint64_t enqueue_ns = 0;
    uint64_t end_ns = 0;
    uint32_t batch = 0;
  };

 private:
  struct Shape {
    Operation last;
    bool has_times = false;
  };

  void ReadShapes(std::string_view table);

  std::vector<Shape> shapes_;
  std::array<Cursor, kColumnCount> columns_;
  Previous previous_;
  size_t remaining_ = 0;
};

}  // namespace laggard::recording
