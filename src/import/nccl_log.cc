#include "import/nccl_log.h"

#include <algorithm>
#include <set>

#include "import/nccl_process_log.h"
#include "import/text_match.h"

namespace laggard {
namespace {

constexpr std::string_view kInfo = "] NCCL INFO ";
constexpr std::string_view kBareVersion = "*NCCL version *+cuda*";

// "host:pid:tid [device] NCCL INFO text"
struct Message {
  std::string_view host;
  bool after_other_output = false;  // which may have run into `host`
  int64_t pid = 0;
  int32_t cuda_device = 0;
  std::string_view text;
};

// Takes from the end of `text` the characters that pass, and before them `separator`.
std::string_view TakeLast(std::string_view& text, bool (*passes)(char),
                          std::string_view separator) {
  const size_t size = std::find_if_not(text.rbegin(), text.rend(), passes) - text.rbegin();
  const std::string_view taken = text.substr(text.size() - size);
  text.remove_suffix(size);
  if (!text.ends_with(separator)) return {};
  text.remove_suffix(separator.size());
  return taken;
}

std::optional<Message> ParseMessage(std::string_view line) {
  size_t at = line.find(kInfo);
  if (at == std::string_view::npos) return std::nullopt;
  // Where messages have run together, only the last is whole.
  for (size_t next = at; next != std::string_view::npos; next = line.find(kInfo, at + 1)) at = next;
  std::string_view prefix = line.substr(0, at);
  const auto cuda_device = ParseNumber<int32_t>(TakeLast(prefix, IsDigit, " ["));
  const bool has_thread = !TakeLast(prefix, IsDigit, ":").empty();
  const auto pid = ParseNumber<int64_t>(TakeLast(prefix, IsDigit, ":"));
  // NCCL cuts a host's name at its first dot.
  const std::string_view host =
      TakeLast(prefix, [](char c) { return c != '.' && IsNameCharacter(c); }, "");
  if (!cuda_device || !has_thread || !pid || host.empty()) return std::nullopt;
  prefix = TrimBlanks(prefix);
  const bool after_launcher = prefix.empty() || prefix.ends_with(':') || prefix.ends_with(')');
  return Message{host, !after_launcher, *pid, *cuda_device, line.substr(at + kInfo.size())};
}

class NcclLogReader : public OutputReader {
 public:
  explicit NcclLogReader(std::string file) : origin_{.file = std::move(file)} {}

  void Read(std::string_view line) override {
    if (const std::optional<Message> message = ParseMessage(line)) {
      NcclProcessLog& process = ProcessOf(*message);
      process.Read(message->cuda_device, message->text);
      if (first_ == nullptr) first_ = &process;
    } else if (const TextMatch version{line, kBareVersion}; version && IsName(version[1])) {
      bare_versions_.emplace(version[1]);
    }
  }

  std::vector<NodeSnapshot> Finish() override {
    AssignBareVersion();
    CountNodes();
    std::vector<NodeSnapshot> snapshots;
    for (const auto& [host, processes] : hosts_) {
      NodeSnapshot snapshot = NewSnapshot(origin_, "NCCL debug log", host);
      for (const auto& [pid, process] : processes) process.WriteTo(snapshot.sample, pid);
      if (!snapshot.sample.devices.empty()) snapshots.push_back(std::move(snapshot));
    }
    return snapshots;
  }

 private:
  NcclProcessLog& ProcessOf(const Message& message) {
    const size_t most_junk = message.after_other_output ? message.host.size() : 1;
    for (size_t junk = 0; junk < most_junk; ++junk) {
      const auto host = hosts_.find(message.host.substr(junk));
      if (host == hosts_.end()) continue;
      const auto process = host->second.find(message.pid);
      if (process != host->second.end()) return process->second;
    }
    return hosts_[std::string(message.host)][message.pid];
  }

  // Older releases print their version without a host, from a communicator's rank 0.
  void AssignBareVersion() {
    if (bare_versions_.size() != 1 || first_ == nullptr) return;
    bool assigned = false;
    for (auto& [host, processes] : hosts_) {
      for (auto& [pid, process] : processes) {
        if (process.has_rank_zero()) process.SetVersionIfUnknown(*bare_versions_.begin());
        assigned |= process.has_rank_zero();
      }
    }
    if (!assigned) first_->SetVersionIfUnknown(*bare_versions_.begin());
  }

  // Older releases print no node count. It shows where the log has all ranks of a communicator.
  void CountNodes() {
    struct Members {
      int64_t ranks = 0;
      std::set<std::string_view> hosts;
      std::vector<NcclProcessLog*> processes;
    };
    std::map<NcclProcessLog::Memberships::key_type, Members> communicators;
    for (auto& [host, processes] : hosts_) {
      for (auto& [pid, process] : processes) {
        for (const auto& [communicator, devices] : process.memberships()) {
          Members& members = communicators[communicator];
          members.ranks += std::ssize(devices);
          members.hosts.insert(host);
          members.processes.push_back(&process);
        }
      }
    }
    for (const auto& [communicator, members] : communicators) {
      if (members.ranks != communicator.first) continue;
      for (NcclProcessLog* process : members.processes) {
        process->OfferNodeCount(members.ranks, std::ssize(members.hosts));
      }
    }
  }

  OutputOrigin origin_;
  std::map<std::string, std::map<int64_t, NcclProcessLog>, std::less<>> hosts_;
  NcclProcessLog* first_ = nullptr;
  std::set<std::string> bare_versions_;
};

}  // namespace

bool IsNcclLogLine(std::string_view line) {
  return Contains(line, kInfo) || TextMatch(line, kBareVersion);
}

std::unique_ptr<OutputReader> MakeNcclLogReader(const std::string& file) {
  return std::make_unique<NcclLogReader>(file);
}

}  // namespace laggard
