#include "launch/live_watch.h"

#include <algorithm>
#include <utility>

#include "report/text_report.h"

namespace laggard {
namespace {

constexpr size_t kOperationsPerRead = 4096;
constexpr const char* kWithdrawal =
    "laggard: the job has moved on, so the verdict that it hangs is withdrawn\n";

}  // namespace

uint64_t LiveWatch::ReadOn() {
  for (std::unique_ptr<BlockSource>& source : follower_.Poll().sources) {
    watch_.AddProcess(source->process());
    followed_.push_back({std::move(source)});
  }
  uint64_t issued = 0;
  Block block;
  for (size_t process = 0; process < followed_.size(); ++process) {
    Followed& followed = followed_[process];
    while (followed.source->Next(block, kOperationsPerRead)) {
      watch_.Add(process, block);
      if (block.life) followed.operations_issued = block.life->operations_issued;
    }
    issued += followed.operations_issued;
  }
  return issued;
}

std::string LiveWatch::Look(int64_t now_ns) {
  const uint64_t issued = ReadOn();
  // An abort or a kill also ends the waiting, and is no reason to withdraw.
  if (issued_when_announced_ == issued) return "";
  const std::vector<Finding> findings = watch_.Findings(now_ns);
  if (findings.empty()) {
    suspects_.reset();
    return std::exchange(issued_when_announced_, std::nullopt) ? kWithdrawal : "";
  }
  if (issued_when_announced_ ||
      std::exchange(suspects_, findings.front().ranks) != findings.front().ranks) {
    return "";
  }
  issued_when_announced_ = issued;
  std::string text = "\nlaggard: the job is not moving\n";
  for (const Finding& finding : findings) text += FindingText(finding) + "\n";
  return text;
}

std::string LiveWatch::Conclude() {
  ReadOn();
  const std::vector<Finding> findings = watch_.Findings(std::nullopt);
  ends_in_short_wait_ =
      !issued_when_announced_ && std::ranges::any_of(findings, [](const auto& finding) {
        return finding.pattern != Pattern::kMismatch;
      });
  return issued_when_announced_ && findings.empty() ? kWithdrawal : "";
}

}  // namespace laggard
