#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace laggard {

inline constexpr const char* kEnableVariable = "LAGGARD_ENABLE";
inline constexpr const char* kDirVariable = "LAGGARD_DIR";
inline constexpr const char* kJobIdVariable = "LAGGARD_JOB_ID";
inline constexpr const char* kKernelEventsVariable = "LAGGARD_KERNEL_EVENTS";
inline constexpr const char* kMaxDiskMbVariable = "LAGGARD_MAX_DISK_MB";
inline constexpr const char* kSimulatedVariable = "LAGGARD_SIMULATED";
inline constexpr const char* kHostVariable = "LAGGARD_HOST";

// The values of the LAGGARD_* variables. OptionTable() has their defaults and meanings.
struct Options {
  bool enable = false;
  std::string dir;
  std::string job_id;
  bool kernel_events = false;
  uint64_t max_disk_mb = 0;
  bool simulated = false;
  std::string host;

  std::vector<std::string> warnings;  // one for each bad value, which was replaced by its default
};

struct OptionInfo {
  std::string_view name;
  // The field's type is the option's: a switch, a positive whole number or text.
  std::variant<bool Options::*, uint64_t Options::*, std::string Options::*> field;
  std::string_view default_value;
  std::string_view help;
};

std::span<const OptionInfo> OptionTable();

// Gives a variable's value, or null if it is not set.
using VariableLookup = std::function<const char*(const char* name)>;

// An empty variable counts as unset.
Options ReadOptions(const VariableLookup& lookup);
Options ReadOptions();  // from the environment

}  // namespace laggard
