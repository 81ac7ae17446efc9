#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <system_error>

#include "model/profile.h"
#include "model/reading.h"

namespace laggard {

// These write beside the recordings of operations, in segments of their own. Neither touches a
// file before its first `Write`, which makes the folder if need be. After an error that one item
// is lost, and the next call tries again. The oldest segments are removed to keep within
// `max_bytes`. Not thread-safe.

class NodeWriter {
 public:
  NodeWriter(std::string folder, std::string host, uint64_t max_bytes);
  ~NodeWriter();

  // Devices and labels that have not changed cost nothing, so each sample may hold them all.
  std::error_code Write(const NodeSample& sample);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class ProfileWriter {
 public:
  ProfileWriter(std::string folder, Process process, uint64_t max_bytes);
  ~ProfileWriter();

  // One that is too large for a block is read back as several of the same stretch.
  std::error_code Write(const Profile& profile);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace laggard
