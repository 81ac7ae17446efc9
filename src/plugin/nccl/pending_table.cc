#include "plugin/nccl/pending_table.h"

#include <algorithm>
#include <utility>

namespace laggard::plugin {
namespace {

void Prefetch(const void* memory, size_t bytes) {
  constexpr size_t kCacheLineBytes = 64;
  for (size_t offset = 0; offset < bytes; offset += kCacheLineBytes) {
    __builtin_prefetch(static_cast<const char*>(memory) + offset, 1);
  }
}

}  // namespace

PendingOperation& PendingTable::Add(uint64_t id) {
  constexpr size_t kSpareRows = 256;
  static constexpr OperationState kBlank;
  if (rows_.size() > 2 * size() + kSpareRows) {
    std::erase_if(rows_, [](const Row& row) { return row.pending == nullptr; });
  }
  if (unused_.empty()) unused_.push_back(&storage_.emplace_back());
  PendingOperation& pending = *unused_.back();
  unused_.pop_back();
  static_cast<OperationState&>(pending) = kBlank;
  pending.stamps.clear();
  pending.id = id;
  // These were last used a whole round of the collector ago.
  Prefetch(pending.stamps.data(), pending.stamps.capacity() * sizeof(ChannelStamps));
  if (!unused_.empty()) Prefetch(unused_.back(), sizeof(PendingOperation));
  rows_.push_back({id, &pending});
  return pending;
}

void PendingTable::Remove(const PendingOperation& pending) {
  if (Row* row = FindRow(pending.id)) unused_.push_back(std::exchange(row->pending, nullptr));
}

PendingOperation* PendingTable::Find(uint64_t id) {
  const Row* row = FindRow(id);
  return row != nullptr ? row->pending : nullptr;
}

PendingTable::Row* PendingTable::FindRow(uint64_t id) {
  // Most lookups are for the last operation again, or for the one after it.
  for (size_t row = last_row_; row < std::min(last_row_ + 2, rows_.size()); ++row) {
    if (rows_[row].id == id) return &rows_[last_row_ = row];
  }
  const auto found = std::ranges::lower_bound(rows_, id, {}, &Row::id);
  if (found == rows_.end() || found->id != id) return nullptr;
  last_row_ = found - rows_.begin();
  return &*found;
}

}  // namespace laggard::plugin
