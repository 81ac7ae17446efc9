#pragma once

#include <optional>

#include "diagnosis/profile_index.h"

namespace laggard {

// Says where the origins of a hang are stuck, and where the other ranks are. With no origin, it
// shows the odd one out, but does not blame it. Returns the rank whose stack is most worth a look,
// if any has one.
std::optional<size_t> ExplainHang(ProfileIndex& index, Finding& finding);

}  // namespace laggard
