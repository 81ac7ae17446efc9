#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace laggard {

// In the order in which they are tried. The numbers are stored in recordings.
enum class CheckName : uint8_t { kClocks, kLinks, kAffinity, kHostLoad, kGpuHealth };
inline constexpr int kCheckCount = 5;

enum class CheckStatus : uint8_t { kFound, kClean, kUnreadable };

// One of the five checks on one host.
struct Check {
  CheckName name = CheckName::kClocks;
  std::string host;  // empty when unknown
  CheckStatus status = CheckStatus::kUnreadable;
  std::string detail;
  std::string file;  // or folder, that it was read from where the host is unknown

  bool operator==(const Check&) const = default;
};

std::string_view Name(CheckName name);  // "host_load"
std::string_view Name(CheckStatus status);

}  // namespace laggard
