#pragma once

// The parts of ChartRecorder.

#include <span>
#include <vector>

#include "analysis/chart_recorder.h"

namespace laggard {

// The role with the most ranks, whose steps are the job's. The window must have one.
const RoleTimeline& LargestTimeline(const Judgement& judgement);

std::vector<LatenessBin> ChartLateness(const JudgedWindow& judged);

// The window's part of the series in `followed`, and of those that are worth following from now on.
std::vector<TransferChart> ChartTransfers(const JudgedWindow& judged,
                                          const std::vector<TransferChart>& followed);
// Drops the slow series that cost least, where there are too many.
void LimitTransfers(std::vector<TransferChart>& followed);

// Adds or replaces the excerpts for which this window is a better example.
void UpdateExcerpts(const JudgedWindow& judged, const WindowSummary& summary,
                    std::vector<Excerpt>& excerpts);

// Follows the waits of a period outwards from a straggler's ranks.
std::vector<ChainLink> TraceChain(const JudgedWindow& judged, const Delay& delay, int64_t start_ns,
                                  int64_t end_ns);
// Joins the links of one hop, function and size, and sorts them and their lists.
std::vector<ChainLink> JoinLikeLinks(std::vector<ChainLink> links);

}  // namespace laggard
