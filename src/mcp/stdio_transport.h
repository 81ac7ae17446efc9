#pragma once

#include <iosfwd>

#include "mcp/job_source.h"

namespace laggard::mcp {

// Answers each line of `in` with at most one on `out`, until `in` ends. Throws when `out` fails.
void ServeLines(std::istream& in, std::ostream& out, JobSource& source);

}  // namespace laggard::mcp
