#include "recording/new_identity.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <chrono>
#include <cstdio>

#include "base/hash.h"

namespace laggard::recording {

Identity NewIdentity(Process process) {
  static std::atomic<uint64_t> made_here = 0;
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const uint64_t id =
      HashCombine(HashCombine(HashCombine(HashText(process.host), getpid()), now), made_here++);
  return {.recording_id = id, .process = std::move(process)};
}

std::string FileStem(const Identity& identity, const std::string& who) {
  const std::string& host = identity.process.host;
  std::string stem = host.empty() ? "host" : host.substr(0, 64);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
  std::array<char, 16> id{};
  std::snprintf(id.data(), id.size(), "%08x", static_cast<uint32_t>(identity.recording_id));
  return stem + "-" + who + "-" + id.data();
}

}  // namespace laggard::recording
