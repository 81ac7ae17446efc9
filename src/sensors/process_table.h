#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace laggard::sensors {

// What /proc/PID/stat says.
struct ProcessStat {
  std::string name;
  char state = '?';
  int64_t parent = 0;
  bool is_kernel_thread = false;
  int64_t major_faults = 0;
  int64_t cpu_time_ns = 0;
  int64_t start_ns = 0;  // since the boot
  int64_t last_cpu = 0;
};

std::optional<ProcessStat> ParseProcessStat(std::string_view text);

// The node's processes: whose children they are, and how much CPU they use.
class ProcessTable {
 public:
  struct Entry {
    ProcessStat stat;
    int64_t read_ns = 0;
    double cores = 0;  // since the read before, or else over its whole life
  };
  enum class Reread : uint8_t { kNone, kUsers, kAll };  // kAll adds the kernel's threads

  explicit ProcessTable(const std::string& root) : proc_(root + "/proc/") {}

  // Drops those that are gone, and reads the new ones and those named by `reread`.
  void Update(int64_t now_ns, Reread reread);

  std::string Folder(int64_t pid) const { return proc_ + std::to_string(pid); }
  const std::map<int64_t, Entry>& entries() const { return entries_; }
  const ProcessStat* Find(int64_t pid) const;
  // Its parent comes first.
  std::vector<int64_t> Ancestors(int64_t pid) const;
  // The processes below each of `ranks`, and not below a nearer one.
  std::map<int64_t, std::vector<int64_t>> Descendants(const std::set<int64_t>& ranks) const;

 private:
  std::string proc_;
  std::map<int64_t, Entry> entries_;
};

}  // namespace laggard::sensors
