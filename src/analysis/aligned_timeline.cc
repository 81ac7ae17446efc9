#include "analysis/aligned_timeline.h"

namespace laggard {

std::vector<AlignedOperation> AlignOperations(uint32_t rank, const JobLayout& layout,
                                              const Window& window, const Matching& matching,
                                              const ClockAlignment& clocks,
                                              const std::vector<bool>& counted) {
  std::vector<AlignedOperation> operations;
  int64_t offset_ns = clocks.OnJobClock(rank, 0);
  for (size_t i = 0; i < window[rank].size(); ++i) {
    const Event& event = window[rank][i];
    const RankLane& own = layout.RankLaneOf(rank, event);
    const uint32_t communicator = layout.LaneOf(rank, event).communicator;
    const Group* group = matching.GroupOf(rank, i);
    const bool met = group != nullptr && group->timed > 1 && event.has_duration();
    if (met && IsSynchronising(own.function)) offset_ns = group->end_ns - event.end_ns;
    if (!counted[communicator]) continue;
    AlignedOperation operation{.communicator = layout.communicators()[communicator].id,
                               .sequence = event.sequence,
                               .bytes = event.bytes,
                               .peer = own.peer,
                               .function = own.function,
                               .data_type = event.data_type,
                               .timing = event.timing};
    if (event.enqueue_ns != 0)
      operation.enqueue_ns =
          event.enqueue_ns + (event.has_duration() ? offset_ns - event.OnHostClock(0) : 0);
    if (event.has_duration()) {
      operation.start_ns = event.start_ns + offset_ns;
      operation.end_ns = event.end_ns + offset_ns;
    }
    if (met && (IsSynchronising(own.function) || IsPointToPoint(own.function)))
      operation.wait_ns = event.duration_ns() - group->transfer_ns;
    operations.push_back(operation);
  }
  return operations;
}

}  // namespace laggard
