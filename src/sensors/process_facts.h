#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace laggard::sensors {

// What seldom changes in a process, from its folder in /proc. Each is empty if it cannot be read.

struct ProcessStatus {
  std::string allowed_cpus;
  std::optional<int64_t> user;
};
ProcessStatus ReadStatus(const std::string& folder);

// Of the environment with which it started.
struct ProcessEnvironment {
  std::optional<int64_t> visible_gpus;
  std::string switch_path;
};
ProcessEnvironment ReadEnvironment(const std::string& folder);

// As Property::kLibraries.
std::string ReadLibraries(const std::string& folder);

// As Property::kMemoryNodes. The kernel walks all of the process's page tables for this.
std::string ReadMemoryNodes(const std::string& folder);

}  // namespace laggard::sensors
