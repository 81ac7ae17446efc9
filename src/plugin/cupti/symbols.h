#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

namespace laggard::cuda {

struct Symbol {
  std::string function;  // without its parameters; empty if the file has no name for it
  std::string library;   // a file's name
  bool is_profiler_or_cuda = false;
};

// Names return addresses from the symbol tables of the loaded files, which it reads without the
// loader's lock. It keeps what it has found for the next burst.
class Symbols {
 public:
  // After this, `At` knows all of `addresses`.
  void Resolve(std::vector<uintptr_t> addresses);
  const Symbol& At(uintptr_t address) const { return known_.at(address); }

 private:
  std::unordered_map<uintptr_t, Symbol> known_;
  uint64_t objects_hash_ = 0;
};

// `name` itself if it is not mangled. One of thousands of characters is cut.
std::string Demangle(const std::string& name);
std::string WithoutParameters(std::string function);

}  // namespace laggard::cuda
