#include "server/agent_orders.h"

#include "base/time.h"
#include "launch/live_lateness.h"

namespace laggard {
namespace {

constexpr int64_t kNoticeNs = 5 * kSecondNs;
// Long enough for several steps of any usual job, and for clocks that differ.
constexpr int64_t kThinningKeepNs = 40 * kSecondNs;
constexpr int64_t kThinningPeriodNs = 120 * kSecondNs;
constexpr int64_t kThinningLastsNs = 600 * kSecondNs;

constexpr int kBurstsAtFirst = 3;
constexpr int64_t kBurstRefillNs = 600 * kSecondNs;
constexpr int64_t kLeastBurstGapNs = 60 * kSecondNs;

}  // namespace

AgentOrders::AgentOrders() : bursts_(kBurstsAtFirst, kBurstRefillNs, kLeastBurstGapNs) {}

void AgentOrders::Thin(int64_t now_ns) {
  const std::scoped_lock lock(mutex_);
  if (!thinning_ || thinning_->until_ns < now_ns)
    thinning_ = {now_ns + kNoticeNs, 0, kThinningPeriodNs, kThinningKeepNs};
  // It ends as a kept stretch begins, so agents that heard of it at other times agree.
  thinning_->until_ns = (now_ns + kThinningLastsNs) / kThinningPeriodNs * kThinningPeriodNs;
}

bool AgentOrders::IsThinning(int64_t now_ns) const {
  const std::scoped_lock lock(mutex_);
  return thinning_ && now_ns < thinning_->until_ns;
}

void AgentOrders::AskForStacks(const Incident& incident, const JobReport& report, int64_t now_ns) {
  const std::scoped_lock lock(mutex_);
  const auto serial = static_cast<uint64_t>(now_ns);
  if (incident.kind == FindingKind::kHang) {
    stacks_ = {serial, StackRequest::Kind::kHang};
  } else if (auto ranks = RanksWorthABurst(report); !ranks.empty() && bursts_.Take(now_ns)) {
    stacks_ = {serial, StackRequest::Kind::kBurst, std::move(ranks)};
  }
}

void AgentOrders::AddTo(recording::Receipt& receipt, const std::string& host,
                        int64_t now_ns) const {
  const std::scoped_lock lock(mutex_);
  if (thinning_ && now_ns < thinning_->until_ns + kThinningLastsNs) receipt.thinning = thinning_;
  if (!stacks_ || now_ns > static_cast<int64_t>(stacks_->serial) + kNoticeNs) return;
  receipt.stacks = {stacks_->serial, static_cast<uint8_t>(stacks_->kind)};
  for (const StackRequest::Rank& rank : stacks_->ranks) {
    if (rank.host == host) receipt.stacks->pids.push_back(rank.pid);
  }
}

}  // namespace laggard
