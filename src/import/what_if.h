#pragma once

#include <string>
#include <string_view>

#include "model/work_trace.h"

namespace laggard {

// True for the first bytes, after any gzip is undone, of a Parquet file or of a CSV table with
// the columns of ByteDance's what-if traces.
bool IsWhatIfTrace(std::string_view head);

// True for the files that lie beside such a trace and are no input by themselves: its meta file
// and the results of ByteDance's analyser.
bool IsWhatIfCompanion(std::string_view head);

// Reads a trace and the meta file beside it. Throws InputError. The Parquet and CSV forms of one
// trace compare equal.
WorkTrace ReadWhatIfTrace(const std::string& path);

}  // namespace laggard
