#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "model/block.h"
#include "recording/frame.h"
#include "recording/messages.h"
#include "recording/operation_columns.h"

namespace laggard::recording {

inline constexpr std::string_view kInputKind = "Laggard recording";

// Turns the contents of one process's frames into Blocks, wherever the frames come from. Damage
// gives a note. It may be copied or kept only while it has no history open.
class BlockDecoder {
 public:
  // `name` begins the segment's note on damage.
  void BeginSegment(std::string name);
  // Must not be called while a history is open.
  void Accept(BlockType type, std::string_view content, Block& block);
  bool has_history() const { return open_ != nullptr; }
  // Completes `block`, with the next piece of the open history if there is one. Returns false if
  // it then holds nothing.
  bool Give(Block& block, size_t operations_wanted);

  void NoteSkippedBytes(Block& block);
  void NoteCutOff(Block& block);
  void NoteUnreadable(Block& block, std::string why);
  // No more frames will come.
  void NoteEnd(Block& block);

  void Keep(auto& archive) {
    archive(segment_name_, renumbered_, same_number_below_, complete_up_to_, next_serial_, gap_,
            damage_noted_, end_explained_);
  }

 private:
  // A history block that is being handed out in pieces.
  struct OpenHistory {
    History history;
    OperationDecoder decoder;
  };

  void AcceptCommunicators(std::string_view content, Block& block);
  void AcceptHistory(BlockType type, std::string_view content, Block& block);
  void GivePiece(Block& block, size_t operations_wanted);
  bool Renumber(uint32_t& communicator) const;
  void Renumber(std::vector<Operation>& operations, Block& block);
  void NoteDamage(Block& block, const std::string& text);

  std::string segment_name_;
  std::shared_ptr<OpenHistory> open_;

  // Stored communicator numbers have holes where segments are gone; the model's have none.
  std::unordered_map<uint32_t, uint32_t> renumbered_;
  uint32_t same_number_below_ = 0;

  std::optional<uint64_t> complete_up_to_;
  uint64_t next_serial_ = 0;
  bool gap_ = false;            // the next operation follows one
  bool damage_noted_ = false;   // in this segment
  bool end_explained_ = false;  // by an end mark or a note
};

// Empties a block, but keeps the memory of its operations.
void Recycle(Block& block);

}  // namespace laggard::recording
