#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/block.h"
#include "recording/messages.h"
#include "recording/operation_columns.h"
#include "recording/segment_reader.h"

namespace laggard::recording {

// The segments of one process that have not been read yet. Thread-safe.
class SegmentQueue {
 public:
  void Add(uint64_t number, std::string path);
  bool empty() const;
  std::optional<std::string> TakeOldest();

 private:
  mutable std::mutex mutex_;
  std::multimap<uint64_t, std::string> paths_;
};

// One process's segments as a series of blocks.
class RecordingSource : public BlockSource {
 public:
  // With `following`, the end of the newest segment is not the end of the recording.
  RecordingSource(Process process, std::shared_ptr<SegmentQueue> segments, bool following);

  const Process& process() const override { return process_; }
  bool Next(Block& block, size_t operations_wanted) override;

 private:
  // A history block that is being handed out in pieces.
  struct OpenHistory {
    History history;
    OperationDecoder decoder;
  };

  void Advance(Block& block, size_t read_ahead);
  bool ReadStoredBlock(Block& block, size_t read_ahead);
  void CloseSegment(Block& block);
  void Accept(BlockType type, std::string_view content, Block& block);
  void AcceptCommunicators(std::string_view content, Block& block);
  void AcceptHistory(BlockType type, std::string_view content, Block& block);
  void GivePiece(Block& block, size_t operations_wanted);
  bool Renumber(uint32_t& communicator) const;
  void Renumber(std::vector<Operation>& operations, Block& block);
  void NoteDamage(Block& block, const std::string& text);

  Process process_;
  std::shared_ptr<SegmentQueue> segments_;
  bool following_;
  std::optional<SegmentReader> segment_;
  std::string path_;
  std::unique_ptr<OpenHistory> open_;

  // Stored communicator numbers have holes where segments are gone; the model's have none.
  std::unordered_map<uint32_t, uint32_t> renumbered_;
  uint32_t same_number_below_ = 0;

  std::optional<uint64_t> complete_up_to_;
  uint64_t next_serial_ = 0;
  bool gap_ = false;            // the next operation follows one
  bool damage_noted_ = false;   // in this segment
  bool end_explained_ = false;  // by an end mark or a note
};

}  // namespace laggard::recording
