#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/file_descriptor.h"

namespace laggard {

// An output file that appears whole or not at all. It is written in a hidden folder beside its
// destination, which is removed with the object. Failures throw, naming the destination.
class StagedFile {
 public:
  explicit StagedFile(const std::filesystem::path& destination);
  ~StagedFile();
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;

  // Where to write it. The path holds nothing of the destination's, and other files whose names
  // begin with it may be used as scratch space.
  std::string path() const { return folder_descriptor_->path() + "/output"; }

  // Puts the written file on disk and then in the destination's place.
  void Commit() const;

 private:
  std::filesystem::path destination_;
  std::string folder_;
  std::optional<FileDescriptor> folder_descriptor_;
};

}  // namespace laggard
