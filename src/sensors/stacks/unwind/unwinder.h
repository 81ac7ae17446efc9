#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

struct Dwfl;

namespace laggard::stacks {

// Unwinds the threads of another process with elfutils, from the unwind tables and symbols in the
// files that it has mapped. Separate debug files are never looked for.
class Unwinder {
 public:
  // Throws std::runtime_error.
  explicit Unwinder(pid_t pid);

  // The thread must be stopped by this process. The innermost address comes first.
  std::vector<uint64_t> Addresses(pid_t thread);

  // For each address "function (file)", or "0x (file)" if it has no name. It reads whole symbol
  // tables, so no thread should be stopped meanwhile.
  std::map<uint64_t, std::string> Describe(const std::set<uint64_t>& addresses);

 private:
  std::string root_;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_;
};

}  // namespace laggard::stacks
