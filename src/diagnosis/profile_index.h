#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "analysis/profile_tree.h"
#include "model/job_report.h"

namespace laggard {

// The profiles of one job, by rank. A rank is its place in JobReport::ranks, which must not change
// while this lives.
class ProfileIndex {
 public:
  ProfileIndex(const JobReport& job, std::span<const std::unique_ptr<ProfileSource>> profiles);

  const JobReport& job() const { return job_; }
  const RankIdentity& identity(size_t rank) const { return job_.ranks[rank].identity; }
  const std::vector<ProfileSource*>& sources(size_t rank) const { return sources_[rank]; }
  bool empty() const;

  // Those of `identities` that the job has.
  std::vector<size_t> Find(const std::vector<RankIdentity>& identities) const;
  // The ranks that a finding is about. Where it names none, those that it holds back.
  std::vector<size_t> Subjects(const Finding& finding) const;
  // The profiled ranks of the same role: its own host's first, and then the nearest.
  std::vector<size_t> Peers(size_t rank) const;

  // `period` is on the job's clock.
  RankProfile Read(size_t rank, const Period& period, StackTree& tree);

  // Those of all sources that were read or are cheap to read.
  std::set<std::string> AllNotes();
  const std::set<std::string>& notes() const { return notes_; }  // of those that were read

 private:
  const JobReport& job_;
  std::vector<std::vector<ProfileSource*>> sources_;
  std::set<const ProfileSource*> read_;
  std::set<std::string> notes_;
};

// Adds the job's profiled processes that ran no collective, and so are not among its ranks.
void AddRanksWithoutOperations(std::span<const std::unique_ptr<ProfileSource>> profiles,
                               JobReport& job);

// The time whose profiles bear on a finding.
Period PeriodOf(const Finding& finding);

}  // namespace laggard
