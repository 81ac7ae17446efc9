#pragma once

#include <functional>
#include <string>

#include "config/options.h"

namespace laggard {

struct AgentSettings {
  std::string folder = "/";  // it serves the ranks that record here or below
  // For one that `laggard run` starts: it ends when no run that it serves is left.
  bool ends_with_runs = false;
  std::function<void(const std::string& text)> say;
};

// Samples the node and its ranks into their recordings until SIGTERM or SIGINT. Throws InputError
// if the node folder cannot be used, or another agent serves the same folder. Call it before
// starting any thread, and end the process with _exit, since threads may be stuck in a driver.
void RunAgent(const AgentSettings& settings, const Options& options);

// The form in which agents, runs and ranks compare folders. It need not exist.
std::string CanonicalFolder(const std::string& folder);

}  // namespace laggard
