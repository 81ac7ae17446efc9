#pragma once

#include <filesystem>
#include <string>

namespace laggard::stacks {

// The paths of the samplers. One that was not found is empty.
struct Tools {
  std::string py_spy;
  std::string unwinder;
};

// Looks beside `program`, then in ../libexec from it, then in the absolute folders of PATH. A
// `py_spy` that is given is taken as it is, unless it is a bare name.
Tools FindTools(const std::string& py_spy, const std::filesystem::path& program = "/proc/self/exe");

}  // namespace laggard::stacks
