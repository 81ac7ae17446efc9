#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/bandwidth_watch.h"

namespace laggard {

// Slow transfers that one fault explains.
struct Slowdown {
  struct Part {
    const Traffic* traffic = nullptr;
    SlowEpisode episode;
    bool from_start = false;  // slow beside its siblings, which give SlowEpisode::normal_s
  };
  std::vector<Part> parts;  // the one with the most extra time first
  std::vector<std::string> suspect_hosts;
  std::vector<uint32_t> ranks;  // all that take part
  int64_t start_ns = 0;
  int64_t end_ns = 0;
};

// Empty where the input names no hosts.
std::optional<bool> CrossesHosts(const Traffic& traffic, const JobLayout& layout);

// Keeps the episodes that last and matter, adds traffic that is slow from the start, and joins
// what happens at one time. `step_s` is the job's usual step, or 0. Traffic::partial counts only
// `with_partial`.
std::vector<Slowdown> FindSlowdowns(const BandwidthWatch& watch, const JobLayout& layout,
                                    double step_s, bool with_partial);

}  // namespace laggard
