#include "agent/thinning.h"

#include <algorithm>
#include <vector>

#include "recording/frame.h"
#include "recording/messages.h"
#include "recording/operation_columns.h"

namespace laggard {
namespace {

using recording::BlockType;

constexpr std::string_view kNote =
    "the server was overloaded, so agents thinned the job's operations: all ranks kept the same "
    "stretches of time, and the rest was not analysed";

bool IsKept(int64_t issue_ns, const recording::Thinning& thinning) {
  return issue_ns <= 0 || thinning.period_ns <= 0 || issue_ns < thinning.from_ns ||
         issue_ns >= thinning.until_ns || issue_ns % thinning.period_ns < thinning.keep_ns;
}

// Returns false if the block stays as it is.
bool Thin(recording::History& history, const recording::Thinning& thinning, ThinnedSoFar& so_far) {
  std::vector<Operation> all;
  recording::OperationDecoder decoder(history.operations);
  decoder.Decode(decoder.remaining(), all);
  const bool had_gap = so_far.gap_from_order.has_value();
  const bool is_first = so_far.operations_dropped == 0;
  std::vector<Operation> kept;
  bool keeps = true;
  uint32_t batch = 0;
  for (Operation& operation : all) {
    // The operations of one kernel share their fate.
    if (batch == 0 || operation.batch != batch) keeps = IsKept(operation.enqueue_ns, thinning);
    batch = operation.batch;
    if (!keeps) {
      ++so_far.operations_dropped;
      so_far.gap_from_order = std::max(so_far.gap_from_order.value_or(0), operation.issue_order);
      continue;
    }
    if (so_far.gap_from_order && operation.issue_order >= *so_far.gap_from_order) {
      operation.follows_gap = true;
      so_far.gap_from_order.reset();
    }
    kept.push_back(operation);
  }
  if (so_far.operations_dropped == 0 && !had_gap) return false;
  history.operations = kept.empty() ? std::string() : recording::EncodeOperations(kept);
  // Without this a stretch that is left out would look like a hang.
  if (history.rest.life) history.rest.life->operations_lost += so_far.operations_dropped;
  if (is_first && so_far.operations_dropped > 0) history.rest.notes.emplace_back(kNote);
  return true;
}

}  // namespace

bool ThinFrames(std::string& frames, const recording::Thinning& thinning, ThinnedSoFar& so_far) {
  const uint64_t dropped_before = so_far.operations_dropped;
  std::string out;
  std::string content;
  std::string_view rest = frames;
  while (const std::optional<recording::FrameHeader> header = recording::ParseFrameHeader(rest)) {
    const std::string_view frame =
        rest.substr(0, recording::kFrameHeaderBytes + header->stored_bytes);
    rest.remove_prefix(frame.size());
    bool is_rewritten = false;
    if (header->type == BlockType::kHistory &&
        UnpackFrame(*header, frame.substr(recording::kFrameHeaderBytes), content)) {
      try {
        recording::History history;
        Decode(content, history);
        is_rewritten =
            Thin(history, thinning, so_far) && AppendFrame(out, header->type, Encode(history));
      } catch (const recording::MalformedBlock&) {
        is_rewritten = false;  // the server's reader reports it
      }
    }
    if (!is_rewritten) out += frame;
  }
  frames = out.append(rest);
  return so_far.operations_dropped > dropped_before;
}

}  // namespace laggard
