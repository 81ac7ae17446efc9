#pragma once

#include <string>
#include <vector>

#include "diagnosis/analyze.h"

namespace laggard {

// A file or folder that could not be used. Neither text has been made printable.
struct InputProblem {
  std::string file;
  std::string cause;

  bool operator==(const InputProblem&) const = default;
};

struct Inputs : AnalysisInput {
  std::vector<InputProblem> problems;
};

// Opens the files, and all files under the folders, in whatever format their content shows. Data
// that is given twice counts once. What cannot be used becomes a problem, and the rest is read.
// `options` sets the thresholds of `Inputs::reports`; its scope is left to the caller.
Inputs OpenInputs(const std::vector<std::string>& paths, const EngineOptions& options = {});

}  // namespace laggard
