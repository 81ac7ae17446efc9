#include "diagnosis/hang_watch.h"

#include <algorithm>

#include "analysis/chart_hang.h"
#include "analysis/hang.h"
#include "analysis/process_order.h"
#include "diagnosis/hang_wording.h"

namespace laggard {
namespace {

struct TracedJob {
  ConnectedRanks ranks;
  std::optional<Hang> hang;  // points into `ranks`
};

std::vector<TracedJob> TraceAmong(std::vector<const ProcessProgress*> processes,
                                  std::optional<int64_t> now_ns, int64_t lag_ns) {
  std::ranges::stable_sort(processes, ComesBefore, &ProcessProgress::process);
  std::vector<ConnectedRanks> connected = ConnectRanks(processes);
  std::vector<TracedJob> jobs(connected.size());
  for (size_t i = 0; i < jobs.size(); ++i) {
    jobs[i].ranks = std::move(connected[i]);
    jobs[i].ranks.news_lag_ns = lag_ns;
    jobs[i].hang = TraceHang(jobs[i].ranks, now_ns);
  }
  return jobs;
}

// A process that is out of touch counts as unrecorded, unless nobody else holds the job up and it
// fell silent just as the job stopped: then its node has died.
std::vector<TracedJob> Trace(const std::vector<std::unique_ptr<ProcessProgress>>& processes,
                             std::optional<int64_t> now_ns, const Hearing& hearing) {
  std::vector<const ProcessProgress*> heard;
  std::vector<const ProcessProgress*> unheard;
  for (size_t i = 0; i < processes.size(); ++i) {
    const bool away = i < hearing.out_of_touch.size() && hearing.out_of_touch[i];
    (away ? unheard : heard).push_back(processes[i].get());
  }
  std::vector<TracedJob> jobs = TraceAmong(heard, now_ns, hearing.lag_ns);
  std::optional<int64_t> stopped_ns;
  for (const TracedJob& job : jobs) {
    if (job.hang && job.hang->origins.empty()) stopped_ns = job.hang->start_ns;
  }
  std::erase_if(unheard, [&](const ProcessProgress* process) {
    return !stopped_ns || !process->life() ||
           process->life()->host_ns < *stopped_ns - hearing.lag_ns;
  });
  if (unheard.empty()) return jobs;
  heard.insert(heard.end(), unheard.begin(), unheard.end());
  std::vector<TracedJob> with_unheard = TraceAmong(heard, now_ns, hearing.lag_ns);
  const bool explains =
      std::ranges::any_of(with_unheard, [](const TracedJob& job) { return job.hang.has_value(); });
  return std::move(explains ? with_unheard : jobs);
}

}  // namespace

HangWatch::HangWatch() = default;
HangWatch::~HangWatch() = default;
HangWatch::HangWatch(HangWatch&&) noexcept = default;
HangWatch& HangWatch::operator=(HangWatch&&) noexcept = default;

size_t HangWatch::AddProcess(const Process& process) {
  processes_.push_back(std::make_unique<ProcessProgress>(process));
  return processes_.size() - 1;
}

void HangWatch::Add(size_t process, const Block& block) { processes_.at(process)->Add(block); }

std::vector<Finding> HangWatch::Findings(std::optional<int64_t> now_ns,
                                         const Hearing& hearing) const {
  std::vector<Finding> findings;
  for (auto& [ranks, hang] : Trace(processes_, now_ns, hearing)) {
    if (!hang && !now_ns) hang = FindPastMismatch(ranks);
    if (hang) findings.push_back(DescribeHang(ranks, *hang, now_ns.has_value()));
  }
  return findings;
}

void HangWatch::Chart(std::optional<int64_t> now_ns, const Hearing& hearing,
                      JobCharts& charts) const {
  for (const auto& [ranks, hang] : Trace(processes_, now_ns, hearing)) {
    if (hang) ChartHang(ranks, *hang, charts);
  }
}

}  // namespace laggard
