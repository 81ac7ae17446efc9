#pragma once

#include <span>
#include <string>

#include "client/fleet_queries.h"

namespace laggard {

// Text for a terminal: all that users wrote has passed through Printable.

// One line for each job. Files do not say a job's user or state, so `from_server` adds those.
std::string JobTable(std::span<const JobEntry> jobs, bool from_server);
// Each with its first advice.
std::string IncidentLines(std::span<const Incident> incidents);
std::string SilenceTable(std::span<const ListedSilence> silences);

}  // namespace laggard
