#pragma once

#include <span>
#include <string>

namespace laggard {

struct TarMember {
  std::string name;  // under 100 bytes
  std::string content;
};

// A gzipped ustar archive of plain files, dated now and owned by no one in particular. Throws
// std::runtime_error with the cause.
void WriteTarGz(const std::string& path, std::span<const TarMember> members);

}  // namespace laggard
