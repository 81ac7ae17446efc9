#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace laggard::cuda {

// The program, or one of its libraries.
struct LoadedObject {
  std::string path;    // empty for the program
  uintptr_t bias = 0;  // an address in memory, less that in the file
  uintptr_t begin = 0;
  uintptr_t end = 0;

  bool Holds(uintptr_t address) const { return address >= begin && address < end; }
  std::string_view file_name() const { return std::string_view(path).substr(path.rfind('/') + 1); }
};

std::vector<LoadedObject> LoadedObjects();

}  // namespace laggard::cuda
