#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "base/file_descriptor.h"

namespace laggard {

// The folder of one server, which no other can open while this exists.
class ServerFolder {
 public:
  // Makes it, for this user alone. Throws InputError.
  explicit ServerFolder(const std::filesystem::path& path);

  // It stays the same from one start to the next.
  const std::string& server_name() const { return server_name_; }
  std::filesystem::path jobs() const { return path_ / "jobs"; }
  std::filesystem::path database() const { return path_ / "laggard.duckdb"; }

  // False when journals should stop growing, so that checkpoints and the store still have room.
  bool HasRoom() const;

 private:
  std::filesystem::path path_;
  FileDescriptor lock_;
  std::string server_name_;
};

}  // namespace laggard
