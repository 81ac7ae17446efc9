#pragma once

#include <memory>

#include "server/fleet.h"
#include "server/settings.h"

namespace laggard {

// Opens the folder and the store, takes up the jobs that were running, and works on threads of its
// own until it is destroyed. Throws, with a message for the user, if another server has the folder.
std::unique_ptr<Fleet> OpenFleet(FleetSettings settings);

}  // namespace laggard
