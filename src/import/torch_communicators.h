#pragma once

#include <cstdint>
#include <span>

#include "import/torch_rank_trace.h"

namespace laggard {

// Gives the traces of one job their communicators, and each operation its communicator and
// sequence. They are PyTorch's groups where the trace names those, and are otherwise guessed from
// streams and checked by whether their operations end together.
//
// Operations that cannot be matched with confidence become Function::kSendRecv of no size, numbered
// by their place in the stream: they count in raw sums and never in a verdict.
void AssignCommunicators(std::span<RankTrace> job, uint64_t job_hash);

}  // namespace laggard
