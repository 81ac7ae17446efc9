#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "model/finding.h"

namespace laggard {

// "0x1f3a": a communicator's id in every output, and as --communicator takes it.
std::string CommunicatorLabel(uint64_t id);

// "rank 13 · node07 · GPU 5", without the parts that are unknown.
std::string RankLabel(const RankIdentity& rank);

// "2026-03-01 14:02:10", in the local time zone.
std::string LocalDateTime(int64_t unix_ns);

// `text` with U+FFFD for each byte that is not UTF-8.
std::string ValidUtf8(std::string_view text);

}  // namespace laggard
