#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "agent/rank_process.h"
#include "config/node_folder.h"

namespace laggard {

// The ranks that one agent serves: those that record under its folder, and under no nearer agent's.
class RankList {
 public:
  explicit RankList(std::string folder) : folder_(std::move(folder)) {}

  // `markers` are the living ones, without this agent's own. A rank that is outside this process's
  // pid namespace gets a negative pid of its own.
  std::vector<RankProcess> Update(std::span<const Marker> markers);

  // False for a folder that is another agent's.
  bool Serves(const std::string& folder, std::span<const Marker> markers) const;

 private:
  std::optional<RankProcess> Accept(const Marker& marker);

  std::string folder_;
  std::map<std::string, std::optional<RankProcess>> known_;  // by the marker's name
  int64_t last_unseen_pid_ = 0;
};

}  // namespace laggard
