#pragma once

// The rules by which a job is judged while it runs.

#include <cstdint>
#include <optional>
#include <vector>

#include "diagnosis/job_windows.h"

namespace laggard {

// False for the largest jobs: their windows are as short as can be, and too large to copy.
bool IsWorthJudgingAhead(const JobWindows& windows);

// These judge a copy of a job's windows ahead of their time. What has grown old is judged once, and
// only the latest stretch again at each look. `absent` is as for JobWindows.

// Judges what lies before the latest stretch, if that is enough. `step_s` is the usual step, if
// one is known. With `needs_room` the stretch is no more than half of what waits. Returns false if
// it has judged nothing.
bool JudgeOlderPart(JobWindows& preview, const std::vector<bool>& absent,
                    std::optional<double> step_s, bool needs_room);
// Judges the rest, unless it is too short to show anything.
void JudgeLatestPart(JobWindows& copy, const std::vector<bool>& absent,
                     std::optional<double> step_s);

// By finding of `report`, whether it lasts up to the end of what `windows` has judged.
std::vector<bool> Ongoing(const JobReport& report, const JobWindows& windows);

}  // namespace laggard
