#pragma once

#include <string>

namespace laggard {

// One thing that a host shares with others, from Slurm's topology or the user's table.
struct Placement {
  std::string host;
  std::string kind;  // in lower case: "switch", "block", or a column such as "rack" or "pdu"
  std::string name;

  bool operator==(const Placement&) const = default;
};

}  // namespace laggard
