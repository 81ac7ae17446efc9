#pragma once

#include <string>
#include <vector>

namespace laggard::test {

struct CommandResult {
  int exit_code = 0;  // 128 + N after signal N
  std::string out;
  std::string err;
};

// Runs a program to its end, with no shell. `environment` holds extra NAME=value entries.
CommandResult RunCommand(const std::vector<std::string>& arguments,
                         const std::vector<std::string>& environment = {},
                         const std::string& input = "");

// The same for the built `laggard`.
CommandResult RunLaggard(std::vector<std::string> arguments,
                         const std::vector<std::string>& environment = {},
                         const std::string& input = "");

}  // namespace laggard::test
