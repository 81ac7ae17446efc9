#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "report/bundle.h"

namespace laggard {

// Gives a text as the bundle may show it.
using TextFilter = std::function<std::string(std::string_view)>;

// Tables of readings, labels, events and gaps: the agents' under readings/, and the snapshots'
// under pasted/. Those with no rows are left out.
std::vector<TarMember> BundleTables(const Bundle& bundle, const TextFilter& shown);

// The cover note, which lists `files` too.
std::string BundleNote(const Bundle& bundle, const std::vector<TarMember>& files, bool redacted,
                       const TextFilter& shown);

// "2026-03-01T14:02:10Z"; empty for 0.
std::string UtcTime(int64_t unix_ns);

}  // namespace laggard
