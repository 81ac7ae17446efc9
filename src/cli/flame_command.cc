#include <stdexcept>

#include "cli/command.h"

namespace laggard {

Action DeclareFlame(Flags& /*flags*/) {
  return []() -> int { throw std::runtime_error("flame is not built yet"); };
}

}  // namespace laggard
