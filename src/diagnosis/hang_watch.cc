#include "diagnosis/hang_watch.h"

#include "analysis/chart_hang.h"
#include "analysis/hang.h"
#include "diagnosis/hang_wording.h"

namespace laggard {

HangWatch::HangWatch() = default;
HangWatch::~HangWatch() = default;
HangWatch::HangWatch(HangWatch&&) noexcept = default;
HangWatch& HangWatch::operator=(HangWatch&&) noexcept = default;

size_t HangWatch::AddProcess(const Process& process) {
  processes_.push_back(std::make_unique<ProcessProgress>(process));
  return processes_.size() - 1;
}

void HangWatch::Add(size_t process, const Block& block) { processes_.at(process)->Add(block); }

std::vector<const ProcessProgress*> HangWatch::Processes() const {
  std::vector<const ProcessProgress*> processes;
  processes.reserve(processes_.size());
  for (const auto& process : processes_) processes.push_back(process.get());
  return processes;
}

std::vector<Finding> HangWatch::Findings(std::optional<int64_t> now_ns) const {
  std::vector<Finding> findings;
  for (const ConnectedRanks& job : ConnectRanks(Processes())) {
    std::optional<Hang> hang = TraceHang(job, now_ns);
    if (!hang && !now_ns) hang = FindPastMismatch(job);
    if (hang) findings.push_back(DescribeHang(job, *hang, now_ns.has_value()));
  }
  return findings;
}

void HangWatch::Chart(std::optional<int64_t> now_ns, JobCharts& charts) const {
  for (const ConnectedRanks& job : ConnectRanks(Processes())) {
    if (const std::optional<Hang> hang = TraceHang(job, now_ns)) ChartHang(job, *hang, charts);
  }
}

}  // namespace laggard
