#pragma once

#include "config/options.h"

namespace laggard::plugin {

// This process's options: its variables, and beneath them what an agent's rules say of its job.
// Where no agent has left a control file, that costs two failed opens.
Options DecideOptions();

}  // namespace laggard::plugin
