#include "recording/operation_columns.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "base/hash.h"

namespace laggard::recording {
namespace {

enum Tag { kCountTag = 1, kShapesTag = 2, kFirstColumnTag = 3 };
enum Column { kShape, kIssueOrder, kSequence, kBytes, kEnqueue, kStart, kDuration, kBatch };
enum Flag { kInGraph = 1, kFollowsGap = 2, kHasTimes = 4 };

constexpr uint64_t kMostOperations = 1 << 16;

// Communicator, peer, function, data type, algorithm, protocol, timing and flags.
using ShapeRow = std::array<uint32_t, 8>;

struct ShapeRowHash {
  size_t operator()(const ShapeRow& row) const {
    uint64_t folded = 0;
    for (const uint32_t value : row) folded = folded * 131 + value;
    return HashCombine(0, folded);
  }
};

bool HasTimes(const Operation& operation) {
  return operation.start_ns != 0 || operation.end_ns != 0;
}

ShapeRow RowOf(const Operation& operation) {
  const uint32_t flags = (operation.in_graph ? kInGraph : 0) |
                         (operation.follows_gap ? kFollowsGap : 0) |
                         (HasTimes(operation) ? kHasTimes : 0);
  return {operation.communicator,
          static_cast<uint32_t>(operation.peer) + 1,
          static_cast<uint32_t>(operation.function),
          static_cast<uint32_t>(operation.data_type),
          static_cast<uint32_t>(operation.algorithm),
          static_cast<uint32_t>(operation.protocol),
          static_cast<uint32_t>(operation.timing),
          flags};
}

// A later writer may know values beyond `last`.
template <typename Enum>
Enum EnumOr(uint64_t value, Enum last, Enum otherwise = Enum{}) {
  return value <= static_cast<uint64_t>(last) ? static_cast<Enum>(value) : otherwise;
}

}  // namespace

std::string EncodeOperations(std::span<const Operation> operations) {
  struct Shape {
    uint64_t number = 0;
    uint64_t sequence = 0;
    uint64_t bytes = 0;
  };
  std::unordered_map<ShapeRow, Shape, ShapeRowHash> shapes;
  std::string table;
  std::array<std::string, OperationDecoder::kColumnCount> columns;
  const auto put_difference = [&](Column column, uint64_t value, uint64_t expected) {
    PutVarint(columns[column], ZigZag(value - expected));
  };

  OperationDecoder::Previous previous;
  auto entry = shapes.end();  // of the latest operation
  for (const Operation& operation : operations) {
    if (const ShapeRow row = RowOf(operation); entry == shapes.end() || entry->first != row) {
      bool added = false;
      std::tie(entry, added) = shapes.try_emplace(row, Shape{shapes.size()});
      if (added) {
        for (const uint32_t value : row) PutVarint(table, value);
      }
    }
    Shape& shape = entry->second;
    PutVarint(columns[kShape], shape.number);
    put_difference(kIssueOrder, operation.issue_order, previous.issue_order + 1);
    put_difference(kSequence, operation.sequence, shape.sequence + 1);
    put_difference(kBytes, operation.bytes, shape.bytes);
    put_difference(kEnqueue, operation.enqueue_ns, previous.enqueue_ns);
    put_difference(kBatch, operation.batch, previous.batch);
    if (HasTimes(operation)) {
      put_difference(kStart, operation.start_ns, previous.end_ns);
      put_difference(kDuration, operation.end_ns, operation.start_ns);
      previous.end_ns = operation.end_ns;
    }
    shape.sequence = operation.sequence;
    shape.bytes = operation.bytes;
    previous.issue_order = operation.issue_order;
    previous.enqueue_ns = operation.enqueue_ns;
    previous.batch = operation.batch;
  }

  std::string count;
  PutVarint(count, operations.size());
  std::string out;
  PutField(out, kCountTag, count);
  PutField(out, kShapesTag, table);
  for (size_t i = 0; i < columns.size(); ++i) {
    columns[i].resize(columns[i].find_last_not_of('\0') + 1);
    if (!columns[i].empty()) PutField(out, kFirstColumnTag + i, columns[i]);
  }
  return out;
}

OperationDecoder::OperationDecoder(std::string_view encoded) {
  Cursor fields(encoded);
  uint64_t tag = 0;
  for (std::string_view content; fields.NextField(tag, content);) {
    if (tag == kCountTag) {
      remaining_ = Cursor(content).Varint();
    } else if (tag == kShapesTag) {
      ReadShapes(content);
    } else if (tag - kFirstColumnTag < kColumnCount) {
      columns_[tag - kFirstColumnTag] = Cursor(content);
    }
  }
  if (remaining_ > kMostOperations) throw MalformedBlock();
}

void OperationDecoder::ReadShapes(std::string_view table) {
  for (Cursor rows(table); !rows.done();) {
    Operation shape;
    shape.communicator = static_cast<uint32_t>(rows.Varint());
    shape.peer = static_cast<int32_t>(rows.Varint() - 1);
    shape.function = EnumOr(rows.Varint(), static_cast<Function>(kFunctionCount - 1));
    shape.data_type = EnumOr(rows.Varint(), DataType::kFloat8E5M2);
    shape.algorithm = EnumOr(rows.Varint(), Algorithm::kPat);
    shape.protocol = EnumOr(rows.Varint(), Protocol::kSimple);
    shape.timing = EnumOr(rows.Varint(), Timing::kStarted, Timing::kDistrusted);
    const uint64_t flags = rows.Varint();
    shape.in_graph = (flags & kInGraph) != 0;
    shape.follows_gap = (flags & kFollowsGap) != 0;
    shapes_.push_back({shape, (flags & kHasTimes) != 0});
  }
}

uint64_t OperationDecoder::PeekIssueOrder() const {
  return previous_.issue_order + 1 + UnZigZag(Cursor(columns_[kIssueOrder]).Varint());
}

void OperationDecoder::Decode(size_t most, std::vector<Operation>& out) {
  const size_t count = std::min(most, remaining_);
  remaining_ -= count;
  out.reserve(out.size() + count);
  // Local copies cannot alias the output, so they need no reload after each store.
  auto columns = columns_;
  Previous previous = previous_;
  const auto difference = [&](Column column) { return UnZigZag(columns[column].Varint()); };

  for (size_t i = 0; i < count; ++i) {
    const uint64_t number = columns[kShape].Varint();
    if (number >= shapes_.size()) throw MalformedBlock();
    Shape& shape = shapes_[number];
    Operation& operation = out.emplace_back(shape.last);
    operation.sequence = shape.last.sequence += 1 + difference(kSequence);
    operation.bytes = shape.last.bytes += difference(kBytes);
    operation.issue_order = previous.issue_order += 1 + difference(kIssueOrder);
    operation.enqueue_ns = static_cast<int64_t>(previous.enqueue_ns += difference(kEnqueue));
    operation.batch = previous.batch += difference(kBatch);
    if (shape.has_times) {
      operation.start_ns = static_cast<int64_t>(previous.end_ns += difference(kStart));
      operation.end_ns = static_cast<int64_t>(previous.end_ns += difference(kDuration));
    }
  }
  columns_ = columns;
  previous_ = previous;
}

}  // namespace laggard::recording
