#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/work_trace.h"

namespace laggard {

struct WhatIfRow {
  int64_t step = 0;
  int32_t data_parallel_rank = 0;
  int32_t stage = 0;
  int32_t rank = 0;
  WorkItem item;
};

bool IsParquet(std::string_view head);
bool HasWhatIfCsvHeader(std::string_view head);

// The rows of a what-if trace in Parquet or CSV, in the file's order. Throws InputError.
std::vector<WhatIfRow> ReadWhatIfRows(const std::string& path);

}  // namespace laggard
