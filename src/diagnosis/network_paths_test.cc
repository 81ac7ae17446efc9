#include "diagnosis/network_paths.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "base/time.h"

namespace laggard {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr int64_t kStartNs = 1'800'000'000 * kSecondNs;
constexpr uint64_t kCommunicator = 0xd9;
constexpr uint64_t kBytesPerSecond = 2'000'000'000;
constexpr double kHealthyWaitS = 0.08;  // in each second

// How many times its usual a path's send wait is, in one second of the job.
using Slowness = std::function<double(int sender, int receiver, int second)>;

// One communicator spans all hosts. Host N has ranks 2N and 2N + 1.
struct Job {
  int hosts = 8;
  int seconds = 100;
  std::vector<int> hops = {1};  // a host's second rank sends to the first of the host so far on
  Slowness slowness = [](int, int, int) { return 1; };
  double transfer_s = 0.4;  // of each second
  bool steps = true;
  std::vector<Finding> findings;
  int64_t clock_ahead_ns = 0;  // of every host
};

RankIdentity Rank(int rank) { return {rank, "node" + std::to_string(rank / 2), 1000 + rank}; }

Finding Drop(int from_s = 60, int to_s = 100) {
  return {.kind = FindingKind::kSlowCollective,
          .pattern = Pattern::kDrop,
          .start_ns = kStartNs + from_s * kSecondNs,
          .end_ns = kStartNs + to_s * kSecondNs,
          .slow_operation = SlowOperation{.inter_node = true, .communicators = {kCommunicator}}};
}

JobReport Explained(const Job& job) {
  JobReport report{
      .start_ns = kStartNs,
      .end_ns = kStartNs + job.seconds * kSecondNs,
      .bandwidths = {{kCommunicator, "AllReduce", 1'000'000'000, 2 * job.hosts, true,
                      static_cast<uint64_t>(job.seconds), 1 / job.transfer_s, 2 / job.transfer_s}},
      .findings = job.findings};
  NetworkPaths paths;
  std::mt19937 random(job.hosts);
  std::uniform_real_distribution<double> noise(0.85, 1.15);
  for (int rank = 0; rank < 2 * job.hosts; ++rank) {
    report.ranks.push_back({.identity = Rank(rank), .clock_ahead_ns = job.clock_ahead_ns});
    const size_t process = paths.AddProcess({.host = Rank(rank).host, .pid = Rank(rank).pid});
    const int64_t start_ns = kStartNs + job.clock_ahead_ns;
    paths.Add(process, {.communicators = {{0, kCommunicator, "", 2 * job.hosts, rank, job.hosts}},
                        .life = SignOfLife{start_ns}});
    for (int second = 0; job.steps && rank % 2 == 1 && second < job.seconds; ++second) {
      Block block{.life = SignOfLife{start_ns + (second + 1) * kSecondNs}};
      for (const int hop : job.hops) {
        const int peer = (rank / 2 + hop) % job.hosts * 2;
        const double wait_s = kHealthyWaitS * noise(random) * job.slowness(rank, peer, second);
        // Rank 0 is waited for all the time, where the transport says so.
        block.network_sends.push_back({0, peer, 4000, kBytesPerSecond,
                                       static_cast<int64_t>(wait_s * kSecondNs),
                                       peer == 0 ? kSecondNs / 2 : 0});
      }
      paths.Add(process, block);
    }
  }
  paths.Explain(report);
  return report;
}

// The paths from `sender` and those to `receiver` are slow from the given second on.
Slowness Slow(int sender, int receiver, int from_s = 60, double ratio = 4) {
  return [=](int from, int to, int second) {
    return (from == sender || to == receiver) && second >= from_s ? ratio : 1;
  };
}

void ExpectBlamed(const Job& job, const std::vector<int>& ranks, const std::string& words) {
  const JobReport report = Explained(job);
  ASSERT_THAT(report.findings, SizeIs(1));
  const Finding& finding = report.findings[0];
  std::vector<int> named;
  for (const RankIdentity& rank : finding.slow_operation->suspect_ranks)
    named.push_back(*rank.rank);
  EXPECT_EQ(named, ranks);
  EXPECT_EQ(finding.cause, ranks.empty() ? Cause::kUnknown : Cause::kNic);
  EXPECT_THAT(finding.evidence, ElementsAre(HasSubstr(words)));
}

TEST(NetworkPaths, NamesTheHostOfARingThatIsSlowBothWays) {
  for (const int hosts : {3, 4, 64}) {
    const Job job{.hosts = hosts, .slowness = Slow(5, 4), .findings = {Drop()}};
    ExpectBlamed(job, {4, 5}, "to and from ranks 4, 5 on node2");
    EXPECT_THAT(Explained(job).findings[0].slow_operation->suspect_hosts, ElementsAre("node2"));
  }
}

TEST(NetworkPaths, TellsSenderFromReceiverFromPair) {
  Job job{.hops = {1, 2}, .slowness = Slow(5, -1), .findings = {Drop()}};
  ExpectBlamed(job, {5}, "the sender is slow");
  job.slowness = Slow(-1, 6);
  ExpectBlamed(job, {6}, "the receiver is slow");
  job.slowness = [](int from, int to, int s) { return from == 5 && to == 6 && s >= 60 ? 4 : 1; };
  ExpectBlamed(job, {5, 6}, "the route is slow");
  job.hops = {1};
  ExpectBlamed(job, {5, 6}, "either end");
}

TEST(NetworkPaths, NamesNobodyWhenAllPathsOrNoneSlowDown) {
  ExpectBlamed({.findings = {Drop()}}, {}, "no longer per byte");
  ExpectBlamed({.slowness = [](int, int, int s) { return s >= 60 ? 3 : 1; }, .findings = {Drop()}},
               {}, "no few hosts");
}

TEST(NetworkPaths, DoesNotBlameADropOnAPathThatWasAlwaysSomewhatSlower) {
  ExpectBlamed({.slowness = Slow(5, 4, 0, 2), .findings = {Drop()}}, {}, "no longer per byte");
}

TEST(NetworkPaths, FindsAShortEpisodeInALongJobOnAClockThatIsOff) {
  ExpectBlamed(
      {.hosts = 4,
       .seconds = 20000,
       .slowness = [](int from, int to,
                      int s) { return (from == 3 || to == 2) && s >= 7000 && s < 7030 ? 2 : 1; },
       .findings = {Drop(7000, 7030)},
       .clock_ahead_ns = 3600 * kSecondNs},
      {2, 3}, "at other times");
}

TEST(NetworkPaths, APathThatIsSlowFromTheStartIsAFindingOfItsOwn) {
  const Job job{.slowness = Slow(5, 4, 0)};
  ExpectBlamed(job, {4, 5}, "like sends elsewhere");
  const Finding finding = Explained(job).findings.at(0);
  EXPECT_EQ(finding.pattern, Pattern::kSlowFromStart);
  EXPECT_TRUE(finding.from_start);
  EXPECT_TRUE(finding.cost_is_bound);
  EXPECT_NEAR(*finding.speedup_if_fixed, 1 / (1 - 3 * kHealthyWaitS), 0.02);
  EXPECT_THAT(finding.advice, Contains(HasSubstr("without node2")));
}

TEST(NetworkPaths, ExplainsAFindingFromTheStartWithoutASecondOne) {
  Finding from_start = Drop(0);
  from_start.pattern = Pattern::kSlowFromStart;
  ExpectBlamed({.slowness = Slow(5, 4, 0), .findings = {from_start}}, {4, 5}, "to and from");
}

TEST(NetworkPaths, HealthyTwinsAreNoFinding) {
  EXPECT_THAT(Explained({}).findings, IsEmpty());
  EXPECT_THAT(Explained({.slowness = Slow(5, 4, 0, 1.8)}).findings, IsEmpty());
  const auto slow_to_connect = [](int from, int, int s) { return from == 5 && s < 5 ? 100 : 1; };
  EXPECT_THAT(Explained({.slowness = slow_to_connect}).findings, IsEmpty());
  const auto wide_spread = [](int from, int, int) { return 1 + from * from / 70.0; };
  EXPECT_THAT(Explained({.slowness = wide_spread}).findings, IsEmpty());
}

TEST(NetworkPaths, SendsThatWaitForALateReceiverAreNoSlowNetwork) {
  // They wait longer than the transfers take.
  EXPECT_THAT(Explained({.slowness = Slow(-1, 4, 0, 6), .transfer_s = 0.1}).findings, IsEmpty());
  const Finding straggler{.ranks = {Rank(4)}};
  EXPECT_THAT(Explained({.slowness = Slow(-1, 4, 0), .findings = {straggler}}).findings,
              ElementsAre(straggler));
}

TEST(NetworkPaths, AdvisesTheOptionOnlyWhereItWouldHelp) {
  const auto advice = [](const Finding& finding, bool steps) {
    return Explained({.steps = steps, .findings = {finding}}).findings.at(0).advice;
  };
  Finding finding = Drop();
  EXPECT_THAT(advice(finding, false), ElementsAre(HasSubstr("LAGGARD_NETWORK_STEPS=1")));
  EXPECT_THAT(advice(finding, true), IsEmpty());
  finding.slow_operation->inter_node = false;
  EXPECT_THAT(advice(finding, false), IsEmpty());
}

}  // namespace
}  // namespace laggard
