#pragma once

#include <iosfwd>

#include "http/client.h"
#include "mcp/job_source.h"

namespace laggard::mcp {

// Answers each line of `in` with at most one on `out`, until `in` ends. Throws when `out` fails.
void ServeLines(std::istream& in, std::ostream& out, JobSource& source);
// The same, with the answers of a `laggard serve`.
void RelayLines(std::istream& in, std::ostream& out, http::Client& server);

}  // namespace laggard::mcp
