#pragma once

// The file by which an agent tells the node's plugins the rules, and where to record.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace laggard {

struct RulesVersion {
  int64_t since_s = 0;  // Unix time
  std::string text;

  bool operator==(const RulesVersion&) const = default;
};

struct Control {
  static constexpr size_t kMostVersions = 32;

  std::string spool;                   // absolute
  std::vector<RulesVersion> versions;  // the oldest first

  // The oldest version also stands for the time before it.
  std::string_view RulesAt(int64_t time_s) const;

  bool operator==(const Control&) const = default;
};

std::string ControlPath(const std::string& folder);

// Replaces the folder's file in one step. Throws std::system_error.
void WriteControl(const std::string& folder, const Control& control);

// Gives nothing unless there is a plain, well-formed file that only root or this user can change.
std::optional<Control> ReadControl(const std::string& folder);

}  // namespace laggard
