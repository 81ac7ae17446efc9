#pragma once

#include <optional>

#include "diagnosis/profile_index.h"

namespace laggard {

// Says where the origins of a hang are stuck, and where the other ranks are. With no origin, it
// shows the odd one out, but does not blame it. Returns the rank whose stack is most worth a look,
// if any has one.
std::optional<size_t> ExplainHang(ProfileIndex& index, Finding& finding);

// Ranks whose main threads stand in one place.
struct HangStack {
  std::vector<size_t> ranks;
  std::vector<Frame> frames;  // the root first
  bool odd = false;
};

// The stacks that ExplainHang words, the odd ones first.
std::vector<HangStack> HangStacks(const ProfileIndex& index, const Finding& finding);

}  // namespace laggard
