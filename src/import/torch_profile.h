#pragma once

#include <memory>

#include "import/torch_rank_trace.h"
#include "model/profile.h"

namespace laggard {

// The CPU and CUDA profiles of one rank's trace. The first `Next` parses the file again, and what
// it holds is freed at the end or by `Rewind`.
std::unique_ptr<ProfileSource> OpenTorchProfile(const RankTrace& trace);

}  // namespace laggard
