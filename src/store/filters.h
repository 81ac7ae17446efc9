#pragma once

#include "store/store.h"

namespace laggard {

// What the store's queries ask of one row, for rows in memory. `most` is left to the caller.
bool Matches(const JobFilter& filter, const JobEntry& job);
bool Matches(const IncidentFilter& filter, const Incident& incident);

}  // namespace laggard
