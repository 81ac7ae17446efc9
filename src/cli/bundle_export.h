#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "diagnosis/options.h"

namespace laggard {

struct BundleRequest {
  std::vector<std::string> paths;
  EngineOptions options;
  int64_t finding_id = 0;  // 0 for the job's first
  bool redact = false;
  std::string output;
};

// Packs one finding's evidence, and says so on standard error. Throws with a message for the user.
void ExportBundle(const BundleRequest& request);

}  // namespace laggard
