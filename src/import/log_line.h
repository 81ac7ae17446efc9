#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace laggard {

enum class LogSource : uint8_t {
  kKernel,
  kPerhapsKernel,  // `dmesg -T`, whose stamps other programs print too
  kService,
  kFabricManager,  // its own log
};

// A line of dmesg, /dev/kmsg, syslog, the journal or Fabric Manager's log.
struct LogLine {
  LogSource source = LogSource::kKernel;
  std::string_view host;           // empty where the format has none
  std::optional<int64_t> time_ns;  // Unix time; only where the line has a year and a zone
  std::string_view message;
};

std::optional<LogLine> ParseLogLine(std::string_view line);

}  // namespace laggard
