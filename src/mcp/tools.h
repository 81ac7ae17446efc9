#pragma once

#include <string_view>
#include <vector>

#include "mcp/job_source.h"
#include "mcp/shape.h"

namespace laggard::mcp {

// Names and fields are a contract: they are only ever added to.
struct Tool {
  std::string name;
  std::string title;
  std::string description;
  Fields arguments;
  Fields answer;
  // Takes checked arguments, and gives at least the fields of `answer`, at any length.
  Json (*run)(const Json& arguments, JobSource& source);
};

const std::vector<Tool>& Tools();

// How a model is to use them.
std::string_view Instructions();

}  // namespace laggard::mcp
