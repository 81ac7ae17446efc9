#include "recording/writer.h"

#include <algorithm>
#include <map>
#include <span>

#include "recording/frame.h"
#include "recording/messages.h"
#include "recording/new_identity.h"
#include "recording/operation_columns.h"
#include "recording/segment_files.h"

namespace laggard {
namespace {

using recording::AppendFrame;
using recording::BlockType;
using recording::History;

// A reader holds one block of each process, so blocks are small.
constexpr size_t kOperationsPerBlock = 1024;
constexpr size_t kCommunicatorsPerBlock = 256;
constexpr size_t kMostRestatedNotes = 32;

void AppendCommunicators(std::string& out, const std::vector<Communicator>& communicators) {
  for (size_t first = 0; first < communicators.size(); first += kCommunicatorsPerBlock) {
    const auto part =
        std::span(communicators)
            .subspan(first, std::min(kCommunicatorsPerBlock, communicators.size() - first));
    AppendFrame(out, BlockType::kCommunicators,
                Encode(recording::CommunicatorList{{part.begin(), part.end()}}));
  }
}

}  // namespace

class RecordingWriter::Encoder {
 public:
  Encoder(std::string folder, Process process, uint64_t max_bytes)
      : identity_(recording::NewIdentity(std::move(process))),
        files_(std::move(folder),
               FileStem(identity_, std::to_string(identity_.process.pid.value_or(0))), max_bytes) {}

  std::error_code Write(const Block& block) {
    for (const Communicator& communicator : block.communicators) {
      live_[communicator.index] = communicator;
      unwritten_communicators_.push_back(communicator);
    }
    unwritten_.ended.insert(unwritten_.ended.end(), block.ended.begin(), block.ended.end());
    unwritten_.notes.insert(unwritten_.notes.end(), block.notes.begin(), block.notes.end());

    std::span<const Operation> rest = block.operations;
    do {
      const auto part = rest.first(std::min(rest.size(), kOperationsPerBlock));
      if (const std::error_code error = Store(HistoryOf(block, part, rest.subspan(part.size())))) {
        operations_lost_ += rest.size();
        return error;
      }
      rest = rest.subspan(part.size());
    } while (!rest.empty());
    Remember(block);
    return {};
  }

  void MarkEnd() {
    std::string frame;
    AppendFrame(frame, BlockType::kEnd, {});
    if (!end_marked_ && files_.CanAppend(0)) end_marked_ = !files_.Append(frame);
  }

  uint64_t operations_lost() const { return operations_lost_; }
  const std::string& path() const { return files_.path(); }

 private:
  History HistoryOf(const Block& block, std::span<const Operation> part,
                    std::span<const Operation> later) {
    History history{.serial = next_serial_++};
    if (!part.empty()) history.operations = recording::EncodeOperations(part);
    if (later.empty()) {
      history.rest = unwritten_;
      history.rest.life = block.life;
      history.rest.network_sends = block.network_sends;
    }
    history.rest.clocks = block.clocks;
    history.rest.complete_up_to = block.complete_up_to;
    if (block.complete_up_to && !later.empty()) {
      history.rest.complete_up_to = std::min(*block.complete_up_to, later.front().issue_order);
    }
    return history;
  }

  std::error_code Store(const History& history) {
    std::string frame;
    if (!AppendFrame(frame, BlockType::kHistory, Encode(history))) {
      return std::make_error_code(std::errc::message_size);
    }
    // Everything after them depends on identity and communicators, so those are written twice.
    std::string news;
    AppendCommunicators(news, unwritten_communicators_);
    const std::string addition = news + news + frame;
    const std::error_code error = files_.CanAppend(addition.size())
                                      ? files_.Append(addition)
                                      : files_.StartSegment(SegmentHead() + frame);
    if (error) return error;
    unwritten_communicators_.clear();
    end_marked_ = false;
    return {};
  }

  std::string SegmentHead() {
    identity_.segment = files_.next_number();
    std::vector<Communicator> communicators;
    communicators.reserve(live_.size());
    for (const auto& entry : live_) communicators.push_back(entry.second);
    std::string who;
    AppendFrame(who, BlockType::kIdentity, Encode(identity_));
    AppendCommunicators(who, communicators);
    std::string head = recording::FileHeader() + who + who;
    if (identity_.segment > 0) AppendFrame(head, BlockType::kTotals, Encode(totals_));
    return head;
  }

  // Keeps what the next segment must restate.
  void Remember(const Block& block) {
    Block& totals = totals_.rest;
    for (const CommunicatorEnd& end : unwritten_.ended) live_.erase(end.communicator);
    for (const std::string& note : unwritten_.notes) {
      if (totals.notes.size() < kMostRestatedNotes) totals.notes.push_back(note);
    }
    unwritten_ = {};
    for (const ClockPair& clock : block.clocks) {
      std::erase_if(totals.clocks,
                    [&](const ClockPair& old) { return old.device == clock.device; });
      totals.clocks.push_back(clock);
    }
    if (block.life) {
      totals.life = block.life;
      totals.life->unfinished.clear();
    }
    totals.complete_up_to = block.complete_up_to;
    totals_.serial = next_serial_;
  }

  recording::Identity identity_;
  recording::SegmentFiles files_;
  std::map<uint32_t, Communicator> live_;
  std::vector<Communicator> unwritten_communicators_;
  Block unwritten_;  // ends and notes
  History totals_;
  uint64_t next_serial_ = 0;
  uint64_t operations_lost_ = 0;
  bool end_marked_ = false;
};

RecordingWriter::RecordingWriter(std::string folder, Process process, uint64_t max_bytes)
    : encoder_(std::make_unique<Encoder>(std::move(folder), std::move(process), max_bytes)) {}

RecordingWriter::~RecordingWriter() { MarkEnd(); }

std::error_code RecordingWriter::Write(const Block& block) { return encoder_->Write(block); }
void RecordingWriter::MarkEnd() { encoder_->MarkEnd(); }
uint64_t RecordingWriter::operations_lost() const { return encoder_->operations_lost(); }
const std::string& RecordingWriter::path() const { return encoder_->path(); }

}  // namespace laggard
