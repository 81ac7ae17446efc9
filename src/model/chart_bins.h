#pragma once

#include <cstddef>

#include "model/job_charts.h"

namespace laggard {

// Joins neighbours, in stretches that double, until at most `most` are left.
void Coarsen(std::vector<LatenessBin>& bins, size_t most);
void Coarsen(std::vector<DurationBin>& bins, size_t most);

// Adds a later window's bins to `whole`, without coarsening them.
void AppendWindow(const WindowSummary& later, WindowSummary& whole);

// How many bins a heat map of so many ranks keeps and shows.
size_t MostLatenessBins(size_t ranks);

}  // namespace laggard
