#pragma once

#include <string>

#include "recording/messages.h"

namespace laggard::recording {

// With an id that no other recording has.
Identity NewIdentity(Process process);

// "HOST-WHO-ID": how the names of a recording's files begin.
std::string FileStem(const Identity& identity, const std::string& who);

}  // namespace laggard::recording
