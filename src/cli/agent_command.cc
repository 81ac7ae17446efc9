#include <stdexcept>

#include "cli/command.h"

namespace laggard {

Action DeclareAgent(Flags& /*flags*/) {
  return []() -> int { throw std::runtime_error("agent is not built yet"); };
}

}  // namespace laggard
