#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "base/text.h"

namespace laggard {

// One line on standard error, in one write, so that it does not mix with the job's own.
inline void Say(std::string_view remark) {
  std::fputs(("laggard: " + Printable(remark) + "\n").c_str(), stderr);
}

}  // namespace laggard
