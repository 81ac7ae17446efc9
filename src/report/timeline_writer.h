#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "model/timeline.h"

namespace laggard {

// Writes operations to a file as they come, in memory that grows with the ranks and not with the
// operations. Failures throw std::runtime_error. docs/export.md describes both formats.
class TimelineWriter : public TimelineSink {
 public:
  // Completes the file and returns the number of operations in it.
  virtual uint64_t Finish() = 0;
};

std::unique_ptr<TimelineWriter> MakePerfettoWriter(const std::string& path);

// `path` becomes part of SQL, so it must be a StagedFile's. Scratch files are made beside it.
std::unique_ptr<TimelineWriter> MakeParquetWriter(const std::string& path);

}  // namespace laggard
