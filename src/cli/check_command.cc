#include <stdexcept>

#include "cli/command.h"

namespace laggard {

Action DeclareCheck(Flags& /*flags*/) {
  return []() -> int { throw std::runtime_error("check is not built yet"); };
}

}  // namespace laggard
