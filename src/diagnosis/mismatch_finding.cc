#include "diagnosis/mismatch_finding.h"

#include <fmt/format.h>

#include "base/text.h"
#include "model/rank_names.h"

namespace laggard {

Finding MismatchFinding(const Mismatch& mismatch, const JobLayout& layout) {
  const JobLane& lane = layout.lanes()[mismatch.lane];
  const bool has_majority = mismatch.calls[0].ranks.size() > mismatch.calls[1].ranks.size();
  Finding finding{.kind = FindingKind::kHang,
                  .pattern = Pattern::kMismatch,
                  .cause = Cause::kWorkload,
                  .confidence = has_majority ? Confidence::kHigh : Confidence::kLow};
  if (mismatch.time_ns > 0) finding.start_ns = mismatch.time_ns;
  std::vector<uint32_t> differing;
  for (const Mismatch::Call& call : mismatch.calls) {
    if (has_majority && &call != mismatch.calls.data())
      differing.insert(differing.end(), call.ranks.begin(), call.ranks.end());
    finding.evidence.push_back(fmt::format(
        "{} bytes{} on {}.", FormatCount(call.bytes),
        call.data_type == DataType::kUnknown ? "" : fmt::format(" of {}", Name(call.data_type)),
        DescribeRanks(layout.Identities(call.ranks))));
  }
  finding.ranks = layout.Identities(differing);
  const JobCommunicator& communicator = layout.communicators()[lane.communicator];
  finding.summary = fmt::format(
      "{} number {} on communicator {} had another size or type on {}. The job ran on, so its "
      "results may be wrong.",
      Name(lane.function), mismatch.sequence,
      communicator.name.empty() ? fmt::format("{:#x}", communicator.id) : communicator.name,
      has_majority ? DescribeRanks(finding.ranks) : "some ranks than on others");
  if (mismatch.count > 1)
    finding.evidence.push_back(
        fmt::format("{} differ in all.", Plural(mismatch.count, "collective")));
  finding.advice = {
      "Find where the ranks' code diverges before this call. A restart will not help, and no "
      "hardware is at fault."};
  return finding;
}

}  // namespace laggard
