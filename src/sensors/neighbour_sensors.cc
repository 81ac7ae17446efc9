#include "sensors/neighbour_sensors.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/parse_number.h"

namespace laggard::sensors {
namespace {

constexpr size_t kMostFollowed = 6;
constexpr double kFewestCores = 0.05;
// The job's own work runs in this process under NVIDIA's Multi-Process Service.
constexpr std::string_view kMpsServer = "nvidia-cuda-mps";

}  // namespace

void NeighbourSensors::SetRanks(const std::set<int64_t>& ranks) {
  ranks_ = ranks;
  launchers_.clear();
  std::erase_if(members_, [&](const auto& member) {
    const ProcessStat* stat = processes_.Find(member.first);
    return stat == nullptr || stat->start_ns != member.second;
  });
  const auto admit = [&](int64_t pid) {
    if (const ProcessStat* stat = processes_.Find(pid)) members_[pid] = stat->start_ns;
  };
  for (const int64_t rank : ranks) {
    admit(rank);
    for (const int64_t launcher : processes_.Ancestors(rank)) launchers_.insert(launcher);
  }
  for (const auto& [rank, workers] : processes_.Descendants(ranks)) {
    std::ranges::for_each(workers, admit);
  }
}

bool NeighbourSensors::IsOfJob(int64_t pid) const {
  return ranks_.contains(pid) || members_.contains(pid) || launchers_.contains(pid);
}

// A rank that has made no communicator yet has its launcher and its name in common with the others.
bool NeighbourSensors::IsLikeARank(const ProcessStat& process) const {
  return process.parent > 1 && std::ranges::any_of(ranks_, [&](int64_t pid) {
           const ProcessStat* rank = processes_.Find(pid);
           return rank != nullptr && rank->parent == process.parent && rank->name == process.name;
         });
}

// A directory service may not answer, so only the file is asked.
std::string NeighbourSensors::UserName(std::optional<int64_t> user) {
  if (!user) return "";
  const auto [known, is_new] = user_names_.try_emplace(*user, "uid " + std::to_string(*user));
  if (!is_new) return known->second;
  std::string& name = known->second;
  bool found = false;
  ForEachLine(root_ + "/etc/passwd", [&](std::string_view line) {
    std::string_view id = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (found || ParseNumber<int64_t>(id.substr(0, id.find(':'))) != user) return;
    name = line.substr(0, line.find(':'));
    found = true;
  });
  return name;
}

void NeighbourSensors::Choose(std::span<const CpuList> wanted_cpus) {
  const std::optional<int64_t> self = ParseNumber<int64_t>([&] {
    const std::string stat = ReadText(root_ + "/proc/self/stat");
    return stat.substr(0, stat.find(' '));
  }());
  std::vector<std::tuple<bool, double, int64_t>> busy;
  for (const auto& [pid, entry] : processes_.entries()) {
    if (entry.cores < kFewestCores || IsOfJob(pid) || pid == self || entry.stat.parent == self) {
      continue;
    }
    const CpuList cpu(std::to_string(entry.stat.last_cpu));
    const auto holds = [&](const CpuList& list) { return cpu.Overlaps(list); };
    busy.emplace_back(std::ranges::any_of(wanted_cpus, holds), entry.cores, pid);
  }
  std::ranges::sort(busy, std::greater());
  busy.resize(std::min(busy.size(), kMostFollowed));
  followed_.clear();
  for (const auto& [is_wanted, cores, pid] : busy) {
    const std::string folder = processes_.Folder(pid);
    followed_[pid] = {KernelFile(folder + "/stat"), ReadStatus(folder),
                      processes_.Find(pid)->start_ns};
  }
}

void NeighbourSensors::AddBusiest(SampleBuilder& out) {
  for (auto& [pid, followed] : followed_) {
    const std::optional<ProcessStat> stat = ParseProcessStat(followed.stat.Read());
    if (!stat || stat->start_ns != followed.start_ns || IsOfJob(pid)) continue;
    const uint32_t device = out.IndexOf({DeviceKind::kNeighbour, stat->name, {}, pid});
    out.Add(device, Metric::kCpuTimeNs, stat->cpu_time_ns);
    out.Add(device, Metric::kLastCpu, stat->last_cpu);
    out.Add(device, Property::kAllowedCpus, followed.status.allowed_cpus);
    out.Add(device, Property::kUser, UserName(followed.status.user));
  }
}

void NeighbourSensors::AddGpuUsers(std::span<const GpuProcess> users, SampleBuilder& out) {
  const std::set<int64_t> were_unseen = std::exchange(unseen_gpu_users_, {});
  const auto is_listed = [&](int64_t pid) {
    return std::ranges::find(users, pid, &GpuProcess::pid) != users.end();
  };
  // Unless the driver knows the ranks by the same numbers, its others may be the ranks themselves.
  const auto listed_count = static_cast<size_t>(std::ranges::count_if(ranks_, is_listed));
  const bool numbers_agree =
      listed_count > 0 &&
      (2 * listed_count > ranks_.size() || std::ranges::all_of(users, [&](const GpuProcess& user) {
         return processes_.Find(user.pid) != nullptr;
       }));
  const bool has_live_ranks =
      std::ranges::any_of(ranks_, [&](int64_t pid) { return processes_.Find(pid) != nullptr; });
  for (const GpuProcess& user : users) {
    if (!numbers_agree) {
      if (has_live_ranks && processes_.Find(user.pid) == nullptr &&
          std::ranges::count(users, user.gpu, &GpuProcess::gpu) > 1) {
        out.AddUnreadable(
            out.IndexOf({.kind = DeviceKind::kGpu, .gpu = user.gpu}), CheckName::kHostLoad,
            "several processes use the GPU, and NVML's pids are not this container's");
      }
      continue;
    }
    const ProcessStat* stat = processes_.Find(user.pid);
    if (IsOfJob(user.pid) ||
        (stat != nullptr && (IsLikeARank(*stat) || stat->name == kMpsServer))) {
      continue;
    }
    if (stat == nullptr) {
      // It is hidden from this user, or else it has just ended.
      unseen_gpu_users_.insert(user.pid);
      if (!were_unseen.contains(user.pid)) continue;
    }
    const uint32_t device =
        out.IndexOf({DeviceKind::kNeighbour, stat != nullptr ? stat->name : "a hidden process",
                     user.gpu, user.pid});
    out.Add(device, Metric::kGpuMemoryBytes, user.memory_bytes.value_or(0));
    out.Add(device, Property::kUser, UserName(ReadStatus(processes_.Folder(user.pid)).user));
  }
}

}  // namespace laggard::sensors
