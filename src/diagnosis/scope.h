#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <tuple>

#include "diagnosis/options.h"
#include "model/job_report.h"

namespace laggard {

// A Slurm job's number also selects its steps and restarts.
bool JobInScope(const Scope& scope, const std::string& id);
// A short name also selects the same name with a domain.
bool HostInScope(const Scope& scope, const std::string& host);
bool CommunicatorInScope(const Scope& scope, uint64_t id, const std::string& name);
// As Unix time.
int64_t Resolve(const TimeBound& bound, int64_t job_start_ns);

// The ranks and communicators that a scope picks out.
class Selection {
 public:
  void AddRank(const RankIdentity& rank) { ranks_.insert(KeyOf(rank)); }
  void AddCommunicator(uint64_t id) { communicators_.insert(id); }

  // Keeps them, and each finding that blames or holds back one of them.
  void Narrow(JobReport& report) const;

 private:
  using Key = std::tuple<std::optional<int32_t>, std::string, std::optional<int64_t>>;

  static Key KeyOf(const RankIdentity& rank) { return {rank.rank, rank.host, rank.pid}; }
  bool Concerns(const Finding& finding) const;

  std::set<Key> ranks_;
  std::set<uint64_t> communicators_;
};

// Keeps the checks and node findings of the scope's hosts. Selection and ApplyScope leave those.
void NarrowNodes(const Scope& scope, JobReport& report);

// For a report that was not made from blocks. One that is out of scope is left with no ranks and
// no findings; so is one that cannot show what the scope asks about.
void ApplyScope(const Scope& scope, JobReport& report);

}  // namespace laggard
