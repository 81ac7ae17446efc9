#pragma once

#include <string>

#include "config/options.h"

namespace laggard {

// The content of `token_file` without the space around it, or else `token`; empty if neither is
// set. Throws InputError, which never holds any of the token.
std::string ReadToken(const Options& options);

}  // namespace laggard
