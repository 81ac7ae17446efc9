#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "plugin/nccl/pending_operation.h"

namespace laggard::plugin {

// Owns a process's pending operations and finds them by id. Their memory is reused, so a steady
// job causes no allocation.
class PendingTable {
 public:
  // Ids rise. The result stays where it is until it is removed.
  PendingOperation& Add(uint64_t id);
  void Remove(const PendingOperation& pending);
  PendingOperation* Find(uint64_t id);

  size_t size() const { return storage_.size() - unused_.size(); }

 private:
  struct Row {
    uint64_t id = 0;
    PendingOperation* pending = nullptr;  // null once removed
  };

  Row* FindRow(uint64_t id);

  std::deque<PendingOperation> storage_;
  std::vector<PendingOperation*> unused_;
  std::vector<Row> rows_;
  size_t last_row_ = 0;
};

}  // namespace laggard::plugin
