#include "sim/cpu_quota.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/file_descriptor.h"

namespace laggard::sim {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMounts = "/sys/fs/cgroup";

bool Write(const fs::path& path, const std::string& text) {
  const FileDescriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  return file.valid() && file.WriteAll(text);
}

bool ListsCpu(const std::string& list, char separator) {
  return (separator + list + separator).find(fmt::format("{0}cpu{0}", separator)) != list.npos;
}

bool LimitsItsChildren(const fs::path& folder) {
  std::string controllers;
  std::getline(std::ifstream(folder / "cgroup.subtree_control"), controllers);
  return ListsCpu(controllers, ' ') || access((folder / "cpu.cfs_quota_us").c_str(), F_OK) == 0;
}

// This process's cgroup. In version 2 one that has processes cannot limit children, and then it is
// the nearest parent that can.
fs::path FindParent() {
  fs::path mount = kMounts;
  fs::path group;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (controllers.empty()) group = path;
    if (!ListsCpu(controllers, ',')) continue;
    mount /= controllers;
    group = path;
    break;
  }
  group = group.relative_path();
  while (!group.empty() && !LimitsItsChildren(mount / group)) group = group.parent_path();
  return mount / group;
}

}  // namespace

CpuQuota::CpuQuota(int quota_us, int period_us) {
  const fs::path parent = FindParent();
  const auto fail = [&](const std::string& cause) {
    throw InputError(parent, "cannot make a cgroup with a CPU quota: " + cause);
  };
  if (!LimitsItsChildren(parent)) fail("it gives its children no cpu controller");
  folder_ = parent / fmt::format("laggard-demo-{}", getpid());
  if (mkdir(folder_.c_str(), 0755) != 0) fail(std::strerror(errno));
  if (!Write(folder_ / "cpu.max", fmt::format("{} {}", quota_us, period_us)) &&
      !(Write(folder_ / "cpu.cfs_period_us", std::to_string(period_us)) &&
        Write(folder_ / "cpu.cfs_quota_us", std::to_string(quota_us)))) {
    const std::string cause = std::strerror(errno);
    rmdir(folder_.c_str());
    fail(cause);
  }
  // So that the quota is what holds it back, and not the machine's other work.
  if (!Write(folder_ / "cpu.weight", "3000")) Write(folder_ / "cpu.shares", "30000");
}

CpuQuota::~CpuQuota() { rmdir(folder_.c_str()); }

void CpuQuota::Join() const {
  if (!Write(folder_ / "cgroup.procs", std::to_string(getpid()))) {
    throw InputError(folder_, std::string("cannot join the cgroup: ") + std::strerror(errno));
  }
}

}  // namespace laggard::sim
