#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace laggard {

// What a trace in Chrome's format has besides its events.
struct TraceFileSummary {
  uint64_t events = 0;
  int64_t base_ns = 0;
  std::string host;
  std::vector<std::string> notes;  // on damage, each with the file's name

  // What to add to the stamps of events of which the last ends at `end_ns`, for Unix time.
  int64_t BaseFor(int64_t end_ns) const;
};

struct TraceFileVisitor {
  std::function<bool(std::string_view)> event;  // returns false if it is damaged
  std::function<void(std::string_view)> distributed_info;
};

// Gives the text of each event to `visitor`, passing over damage. Throws InputError if there is no
// event.
TraceFileSummary WalkTraceFile(const std::string& path, const TraceFileVisitor& visitor);

}  // namespace laggard
