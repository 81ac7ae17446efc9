// Check 4: what keeps a rank from its CPUs, its memory, its files or its GPU.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/cpu_list.h"
#include "base/text.h"
#include "base/time.h"
#include "diagnosis/examination.h"
#include "model/reading_names.h"

namespace laggard {
namespace {

constexpr double kThrottledPeriodShare = 0.25;
constexpr double kThrottledTimeShare = 0.05;
constexpr double kRunQueueShare = 0.1;
constexpr double kHogCores = 0.2;
constexpr double kPressureShare = 0.2;
constexpr double kDiskWaitShare = 0.3;
// These hold a context on a GPU and run no work of their own.
constexpr std::array<std::string_view, 7> kGpuServices = {
    "nvidia-cuda-mps", "nv-hostengine", "Xorg",           "Xwayland",
    "gnome-",          "dcgm-exporter", "nvidia-persiste"};
constexpr double kBareContextBytes = 1 << 30;

double TimeShare(const DeviceSummary& device, Metric total_ns) {
  return device.PerSecond(total_ns).value_or(0) / kSecondNs;
}

std::string DescribeNeighbour(const DeviceSummary& neighbour) {
  const std::string& user = neighbour.Text(Property::kUser);
  return Describe(neighbour.device) + (user.empty() ? "" : " of " + user);
}

bool CheckQuota(Examination& exam, const DeviceSummary& rank) {
  const double periods = rank.Rise(Metric::kQuotaPeriods).value_or(0);
  const double throttled = rank.Rise(Metric::kThrottledPeriods).value_or(0);
  if (throttled < std::max(3.0, kThrottledPeriodShare * periods) ||
      TimeShare(rank, Metric::kThrottledNs) < kThrottledTimeShare)
    return false;
  const std::optional<double> quota = rank.Last(Metric::kQuotaMilliCpus);
  const std::string& cgroup = rank.Text(Property::kCgroup);
  exam.symptoms.push_back(
      {.cause = Cause::kCpuQuota,
       .gravity = Gravity::kFault,
       .device = rank.device,
       .severity = throttled / std::max(periods, throttled),
       .of_the_job = true,
       .headline = "paused by a CPU quota",
       .evidence = fmt::format("throttled in {} of the periods{}{}",
                               FormatPercent(throttled / std::max(periods, throttled)),
                               quota ? fmt::format(" by a limit of {:g} CPUs", *quota / 1000) : "",
                               cgroup.empty() ? "" : " on cgroup " + cgroup),
       .advice = {"Raise or remove the container's CPU limit, or start fewer threads and loader "
                  "workers (`OMP_NUM_THREADS`, `num_workers`)."}});
  return true;
}

// The neighbours that use the rank's CPUs, the busiest first.
std::vector<const DeviceSummary*> HogsOf(const Examination& exam, const DeviceSummary& rank) {
  const CpuList allowed(rank.Text(Property::kAllowedCpus));
  std::vector<const DeviceSummary*> hogs = exam.node().OfKind(DeviceKind::kNeighbour);
  std::erase_if(hogs, [&](const DeviceSummary* neighbour) {
    const CpuList own(neighbour->Text(Property::kAllowedCpus));
    return TimeShare(*neighbour, Metric::kCpuTimeNs) < kHogCores ||
           (own.size() > 0 && allowed.size() > 0 && !own.Overlaps(allowed));
  });
  // One that cannot leave the rank's CPUs spends all of its time there.
  std::ranges::stable_sort(hogs, std::greater{}, [&](const DeviceSummary* hog) {
    const CpuList own(hog->Text(Property::kAllowedCpus));
    return std::pair(own.size() > 0 && own.IsWithin(allowed), hog->Rise(Metric::kCpuTimeNs));
  });
  return hogs;
}

void CheckRunQueue(Examination& exam, const DeviceSummary& rank) {
  const double wait_share = std::min(1.0, TimeShare(rank, Metric::kRunQueueWaitNs));
  if (wait_share < kRunQueueShare) return;
  std::string evidence =
      fmt::format("ready and not running {} of the time", FormatPercent(wait_share));
  const std::vector<const DeviceSummary*> hogs = HogsOf(exam, rank);
  std::vector<std::string> names;
  names.reserve(hogs.size());
  for (const DeviceSummary* hog : hogs) {
    names.push_back(fmt::format("{} takes {} of a core", DescribeNeighbour(*hog),
                                FormatPercent(TimeShare(*hog, Metric::kCpuTimeNs))));
  }
  if (!names.empty()) evidence += "; " + FormatList(names, 3);
  exam.symptoms.push_back(
      {.cause = Cause::kHostLoad,
       .device = rank.device,
       // A rank with more work waits more, so the wait is weighed against its CPU time.
       .severity = wait_share / (std::min(1.0, TimeShare(rank, Metric::kCpuTimeNs)) + 0.05),
       .explains_share = wait_share,
       .headline = "waiting for a CPU",
       .evidence = std::move(evidence),
       .advice = {hogs.empty()
                      ? "No other process stands out: give the rank more CPUs, or start fewer "
                        "threads in it."
                      : fmt::format("Stop {} on {}, or keep it off this rank's CPUs.",
                                    DescribeNeighbour(*hogs.front()), exam.patient.label())}});
}

// `device` is a rank, with its cgroup's pressure, or the host.
void CheckPressure(Examination& exam, const DeviceSummary& device) {
  for (const auto& [metric, lack, advice] :
       {std::tuple(Metric::kMemoryPressureNs, "short of memory",
                   "Free memory on {}, or raise the job's limit."),
        std::tuple(Metric::kIoPressureNs, "stalled on file systems",
                   "This is no GPU fault: look at the storage that {} reads and writes.")}) {
    const double share = std::min(1.0, TimeShare(device, metric));
    if (share < kPressureShare) continue;
    exam.symptoms.push_back(
        {.cause = Cause::kHostLoad,
         .device = device.device,
         .severity = share,
         .explains_share = share,
         .headline = lack,
         .evidence = fmt::format("tasks stall {} of the time", FormatPercent(share)),
         .advice = {fmt::format(fmt::runtime(advice), exam.patient.label())}});
  }
}

void CheckDiskWait(Examination& exam, const DeviceSummary& rank) {
  const double share = rank.Mean(Metric::kInDiskWait).value_or(0);
  if (share < kDiskWaitShare || rank.Count(Metric::kInDiskWait) < 5) return;
  exam.symptoms.push_back(
      {.cause = Cause::kHostStall,
       .device = rank.device,
       .severity = share,
       .explains_share = share,
       .can_hang = true,
       .headline = "waiting for input",
       .evidence = fmt::format("the rank or a worker is blocked in I/O {} of the time",
                               FormatPercent(share)),
       .advice = {"This is no GPU fault: look at the files that this rank reads, and at their "
                  "storage."}});
}

// A process that works on one GPU often leaves an idle context on another.
bool IsBareContext(const Examination& exam, const DeviceSummary& use) {
  return use.Most(Metric::kGpuMemoryBytes) < kBareContextBytes &&
         std::ranges::any_of(
             exam.node().OfKind(DeviceKind::kNeighbour),
             [&](const DeviceSummary* other) {
               return other->device.pid == use.device.pid &&
                      other->Most(Metric::kGpuMemoryBytes) >= kBareContextBytes;
             });
}

void CheckGpuSharing(Examination& exam, const DeviceSummary& neighbour) {
  const auto is_it = [&](std::string_view service) {
    return neighbour.device.name.starts_with(service);
  };
  if (neighbour.device.gpu == Gpu{} || std::ranges::any_of(kGpuServices, is_it) ||
      IsBareContext(exam, neighbour))
    return;
  const std::vector<RankIdentity>& ranks = exam.patient.ranks;
  const bool on_ours = std::ranges::any_of(ranks, [&](const RankIdentity& rank) {
    const Gpu gpu = exam.patient.GpuOf(rank);
    return gpu == Gpu{} || IsSameGpu(gpu, neighbour.device.gpu);
  });
  if (!on_ours || std::ranges::count(ranks, neighbour.device.pid, &RankIdentity::pid) > 0) return;
  const std::optional<double> bytes = neighbour.Most(Metric::kGpuMemoryBytes);
  exam.symptoms.push_back(
      {.cause = Cause::kGpuShared,
       .device = {.kind = DeviceKind::kGpu, .gpu = neighbour.device.gpu},
       .headline = "shared with a process outside the job",
       .evidence = DescribeNeighbour(neighbour) +
                   (bytes > 0 ? " holds " + FormatBytes(static_cast<uint64_t>(*bytes)) : ""),
       .advice = {fmt::format("Have {} on {} stopped or moved to another GPU.",
                              DescribeNeighbour(neighbour), exam.patient.label())}});
}

void CheckKills(Examination& exam, const DeviceSummary& device) {
  for (const NodeEvent& event : device.events) {
    if (event.kind != NodeEventKind::kOutOfMemoryKill) continue;
    exam.symptoms.push_back(
        {.cause = Cause::kHostLoad,
         .explains_share = 0,
         .can_hang = true,
         .headline = "out of memory, so that the kernel killed a process",
         .evidence = event.text,
         .advice = {"Ask for more host memory, or start fewer loader workers."}});
  }
}

}  // namespace

void CheckHostLoad(Examination& exam) {
  const DeviceSummary& host = exam.node().host();
  for (const DeviceSummary* rank : exam.Ranks()) {
    if (rank->Rise(Metric::kRunQueueWaitNs)) exam.Cover("run-queue wait");
    if (rank->Rise(Metric::kQuotaPeriods)) exam.Cover("CPU quota");
    // Time under a quota also counts as run-queue wait.
    if (!CheckQuota(exam, *rank)) CheckRunQueue(exam, *rank);
    CheckDiskWait(exam, *rank);
    if (!host.Rise(Metric::kMemoryPressureNs)) CheckPressure(exam, *rank);
  }
  if (host.Rise(Metric::kMemoryPressureNs)) exam.Cover("memory and I/O pressure");
  if (host.Rise(Metric::kCpuTimeNs)) exam.Cover("other processes");
  if (!exam.patient.ranks.empty() && exam.node().recorded &&
      std::ranges::none_of(exam.Ranks(), [](const DeviceSummary* rank) {
        return rank->Rise(Metric::kRunQueueWaitNs).has_value();
      }))
    exam.lacking.emplace_back("no rank's run-queue wait was read twice");
  if (exam.HasUnseenGpuUsers()) exam.Remark(kUnseenGpuUsers);
  CheckPressure(exam, host);
  for (const DeviceSummary& device : exam.node().devices) {
    if (device.device.kind == DeviceKind::kNeighbour) CheckGpuSharing(exam, device);
    CheckKills(exam, device);
  }
}

}  // namespace laggard
