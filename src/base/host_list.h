#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace laggard {

inline constexpr size_t kMostListedHosts = 100'000;

// The hosts of a Slurm host list such as "login,rack[1-2]-node[01-04,07]", in its order. Throws
// std::invalid_argument if it is malformed or names more than kMostListedHosts.
std::vector<std::string> ExpandHostList(std::string_view list);

}  // namespace laggard
