#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace laggard {

// A set of CPUs, from the kernel's form: "0-47,96-143". It is empty if that is malformed.
class CpuList {
 public:
  explicit CpuList(std::string_view text);

  size_t size() const { return cpus_.size(); }
  bool Overlaps(const CpuList& other) const;
  bool IsWithin(const CpuList& other) const;

 private:
  std::vector<unsigned> cpus_;  // sorted
};

}  // namespace laggard
