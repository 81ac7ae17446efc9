#pragma once

#include <span>
#include <string_view>

#include "sim/job_spec.h"

namespace laggard::sim {

// A job of about five seconds that shows one kind of finding.
struct Scenario {
  std::string_view name;
  std::string_view about;
  JobSpec spec;
};

// The first is the default.
std::span<const Scenario> Scenarios();

}  // namespace laggard::sim
