#pragma once

#include <filesystem>
#include <string>

namespace laggard {

// A new private folder in TMPDIR, which is removed with all that it holds.
class ScratchFolder {
 public:
  // Throws std::system_error if it cannot be made.
  explicit ScratchFolder(const std::string& name_prefix);
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace laggard
