#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "analysis/node_summary.h"
#include "diagnosis/symptom.h"
#include "model/job_report.h"

namespace laggard {

// One host over one period.
struct Patient {
  std::string host;  // empty when unknown
  std::string file;  // that describes it, where the host is unknown
  const NodeSummary* now = nullptr;
  const NodeSummary* before = nullptr;  // the job's time before the period, if it had any
  std::vector<RankIdentity> ranks;      // the job's, on this host

  // Its name in a sentence.
  std::string label() const;
  // From the job, or else from the readings of its process; empty when unknown.
  Gpu GpuOf(const RankIdentity& rank) const;
};

// What is usual among the devices of a set of hosts.
class Norms {
 public:
  using Statistic = std::optional<double> (DeviceSummary::*)(Metric) const;

  explicit Norms(std::vector<const NodeSummary*> nodes) : nodes_(std::move(nodes)) {}

  // Among GPUs of the same model, or ports of the same name, `like` included: the value that
  // `share` of them lie below, rounding towards the nearer end. Empty with fewer than two.
  std::optional<double> Quantile(const DeviceSummary& like, Statistic statistic, Metric metric,
                                 double share) const;
  // The medians, on the healthy side when half are sick.
  std::optional<double> High(const DeviceSummary& like, Statistic statistic, Metric metric) const {
    return Quantile(like, statistic, metric, 0.6);
  }
  std::optional<double> Low(const DeviceSummary& like, Statistic statistic, Metric metric) const {
    return Quantile(like, statistic, metric, 0.4);
  }

 private:
  struct Sorted {
    Statistic statistic;
    std::vector<double> values;
  };

  std::vector<const NodeSummary*> nodes_;
  mutable std::multimap<std::tuple<DeviceKind, std::string, Metric>, Sorted> known_;
};

// What one check is given, and what it says.
struct Examination {
  const Patient& patient;
  const Norms& norms;
  const JobReport& job;  // one with no ranks where there is no job
  bool spans_hosts = false;

  std::vector<Symptom> symptoms;
  std::vector<std::string> covered;  // what could be read, in a few words each
  std::vector<std::string> lacking;  // what makes the check unreadable
  std::vector<std::string> remarks;  // what was seen and is not blamed

  const NodeSummary& node() const { return *patient.now; }
  std::vector<const DeviceSummary*> Gpus() const { return node().OfKind(DeviceKind::kGpu); }
  // The job's own processes; with no job, all that the readings call ranks.
  std::vector<const DeviceSummary*> Ranks() const;
  const DeviceSummary* GpuOf(const DeviceSummary& rank) const;     // null when unknown
  const DeviceSummary* Before(const DeviceSummary& device) const;  // the same
  std::string Setting(std::string_view name) const;                // on this host; empty when unset

  // With no job: a GPU is at work, and no process was seen on any.
  bool HasUnseenGpuUsers() const;

  // Each says a thing once.
  void Cover(std::string what);
  void Remark(std::string what);
  // "-i UUID " for nvidia-smi, or nothing where the GPU has no name.
  static std::string GpuFlag(const Gpu& gpu);
};

inline constexpr const char* kUnseenGpuUsers = "the processes on the GPUs cannot be seen";

// The five checks, in their order.
void CheckClocks(Examination& exam);
void CheckGpuLinks(Examination& exam);
void CheckNetwork(Examination& exam);  // these two are parts of the check of links
void CheckTransport(Examination& exam);
void CheckAffinity(Examination& exam);
void CheckHostLoad(Examination& exam);
void CheckGpuHealth(Examination& exam);

void AddOnce(std::vector<std::string>& items, std::string item);

// A reading as people write it: "1,965", "2.5".
std::string Figure(double value);

}  // namespace laggard
