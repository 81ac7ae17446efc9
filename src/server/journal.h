#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "base/file_descriptor.h"

namespace laggard {

// An append-only series of checksummed records, in files of one folder. An offset counts the bytes
// ever appended. Thread-safe. Failures throw std::system_error, which names the file.
class Journal {
 public:
  using Reader = std::function<void(std::string_view record)>;

  // Gives `take` the records from `from` on, and cuts off what follows the last sound one.
  Journal(std::filesystem::path folder, uint64_t from, const Reader& take);

  uint64_t end() const;
  // After a failure no part of the record is left.
  void Append(std::string_view record);
  // Makes all that was appended before the call durable.
  void Sync();
  // Forgets what lies beyond `offset`.
  void CutAt(uint64_t offset);
  // Reads about `most_bytes` of the records between two offsets, and returns where it stopped.
  uint64_t Read(uint64_t from, uint64_t to, size_t most_bytes, const Reader& take) const;
  // Removes the files that end by `offset`.
  void DropBefore(uint64_t offset);

 private:
  struct File {
    uint64_t bytes = 0;
    std::shared_ptr<FileDescriptor> descriptor;  // open while it may have to be synced
  };

  std::filesystem::path PathOf(uint64_t start) const;

  const std::filesystem::path folder_;
  mutable std::mutex mutex_;
  std::map<uint64_t, File> files_;  // by the offset at which each starts
  uint64_t end_ = 0;
  bool has_new_file_ = false;
};

// Puts a file's content, or a folder's names, on disk. Throws std::system_error.
void SyncPath(const std::filesystem::path& path);

}  // namespace laggard
