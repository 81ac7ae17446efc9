#include <stdexcept>

#include "cli/command.h"

namespace laggard {

Action DeclareCompare(Flags& /*flags*/) {
  return []() -> int { throw std::runtime_error("compare is not built yet"); };
}

}  // namespace laggard
