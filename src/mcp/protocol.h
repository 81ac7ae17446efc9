#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "mcp/job_source.h"

namespace laggard::mcp {

// A transport need keep only one byte more than this of a message, to have it refused.
inline constexpr size_t kMostMessageBytes = 64 << 10;

// The reply to one JSON-RPC message, on one line; none to a notification. Any bytes are accepted.
// It keeps no state, so a client need not initialize first.
std::optional<std::string> Reply(std::string_view message, JobSource& source);

}  // namespace laggard::mcp
