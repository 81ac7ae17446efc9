#include "model/check.h"

#include <array>

namespace laggard {

std::string_view Name(CheckName name) {
  return std::array{"clocks", "links", "affinity", "host_load", "gpu_health"}.at(
      static_cast<size_t>(name));
}

std::string_view Name(CheckStatus status) {
  return std::array{"found", "clean", "unreadable"}.at(static_cast<size_t>(status));
}

}  // namespace laggard
