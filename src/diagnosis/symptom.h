#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/check.h"
#include "model/finding.h"
#include "model/reading.h"

namespace laggard {

enum class Gravity : uint8_t {
  kHint,    // may explain a finding, and is none by itself
  kOddity,  // unlike its peers: a finding where no job's times show that it is harmless
  kFault,   // a finding even when all peers share it
};

// Something that a check found on one device.
struct Symptom {
  CheckName check = CheckName::kClocks;
  Cause cause = Cause::kUnknown;
  Gravity gravity = Gravity::kHint;
  Device device;
  // How bad it is, on a scale of its cause's own: for weighing it against peers and the past.
  double severity = 1;
  // The most of a rank's time that it can have taken; empty where readings cannot tell.
  std::optional<double> explains_share;
  bool can_hang = false;
  bool of_the_job = false;         // see NodeFault
  std::optional<int64_t> time_ns;  // of an event
  std::string headline;            // completes "GPU 5 is" or "GPUs 0-7 are": "throttled by heat"
  std::string evidence;            // figures, against the peers' where they matter; may be empty
  std::vector<std::string> advice;
};

}  // namespace laggard
