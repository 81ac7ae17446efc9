#include "diagnosis/disturbance.h"

#include <algorithm>

#include "base/parallel.h"

namespace laggard {

std::vector<Disturbance> FindDisturbances(
    std::span<const std::unique_ptr<ProfileSource>> profiles) {
  std::vector<std::vector<Disturbance>> by_source(profiles.size());
  ParallelFor(profiles.size(), [&](size_t i) {
    ProfileSource& source = *profiles[i];
    std::vector<Disturbance>& found = by_source[i];
    // Other profilers' traces cover all that they record, on every rank.
    if (source.costly()) return;
    for (Profile profile; source.Next(profile);) {
      if (!profile.disturbing || profile.end_ns < profile.start_ns) continue;
      if (found.empty() || profile.start_ns < found.back().start_ns ||
          profile.start_ns > found.back().end_ns) {
        found.push_back({source.process().host, source.process().pid, profile.start_ns});
      }
      found.back().end_ns = std::max(found.back().end_ns, profile.end_ns);
    }
    source.Rewind();
  });
  std::vector<Disturbance> all;
  for (const std::vector<Disturbance>& found : by_source)
    all.insert(all.end(), found.begin(), found.end());
  return all;
}

}  // namespace laggard
