#pragma once

#include <optional>
#include <vector>

#include "sensors/nvml_query.h"

namespace laggard::sensors {

// The NVLinks of one GPU. Which there are, and of which generation, is asked once.
class NvmlLinks {
 public:
  void Read(NvmlQuery& query);

 private:
  void Find(NvmlQuery& query);

  std::optional<std::vector<unsigned>> links_;
  std::vector<NvmlQuery::Field> fields_;  // their devices count from 1, in the order of `links_`
};

}  // namespace laggard::sensors
