// What the observer asks of the agents.

#include "launch/live_lateness.h"

#include <gmock/gmock.h>

#include "launch/live_watch.h"
#include "recording/writer.h"
#include "support/files.h"
#include "support/hang_job.h"

namespace laggard {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using Kind = StackRequest::Kind;
using Rank = StackRequest::Rank;

class StackRequests : public testing::Test {
 protected:
  StackRequests() {
    for (const auto& rank : job_.ranks)
      writers_.push_back(std::make_unique<RecordingWriter>(folder_.path(), rank.process));
  }

  void Look() {
    for (const int rank : job_.all) {
      for (const Block& block : std::exchange(job_.ranks[rank].blocks, {}))
        EXPECT_FALSE(writers_[rank]->Write(block));
    }
    watch_.Look(job_.now_ns);
    const std::optional<StackRequest> request = ReadStackRequest(folder_.path());
    if (request && (requests_.empty() || requests_.back() != *request))
      requests_.push_back(*request);
  }

  // Steps of a quarter of a second, in each of which `late(step)` arrives last, if it is a rank.
  void Train(int seconds, const std::function<int(int step)>& late) {
    for (int step = 0; step < 4 * seconds; ++step) {
      test::HangJob::Ranks prompt = job_.all;
      const bool is_late = std::erase(prompt, late(step)) > 0;
      job_.Pass(is_late ? 0.15 : 0.24);
      job_.Enter(prompt);
      if (is_late) {
        job_.Pass(0.09);
        job_.Enter({late(step)});
      }
      job_.Pass(0.01);
      job_.Finish(job_.all);
      if (step % 4 == 3) Look();
    }
  }

  test::TempDir folder_;
  test::HangJob job_{6};
  std::vector<std::unique_ptr<RecordingWriter>> writers_;
  LiveWatch watch_{folder_.path(), /*asks_for_stacks=*/true};
  std::vector<StackRequest> requests_;
};

TEST_F(StackRequests, AStragglerGetsOneBurstWithAPeerAndAHealthyJobNone) {
  Train(30, [](int) { return -1; });
  EXPECT_THAT(requests_, IsEmpty());
  Train(100, [](int) { return 2; });
  ASSERT_THAT(requests_, SizeIs(1));
  EXPECT_EQ(requests_[0].kind, Kind::kBurst);
  EXPECT_THAT(requests_[0].ranks, ElementsAre(Rank{"node2", 102}, Rank{"node1", 101}));
  watch_.Conclude();
  EXPECT_FALSE(ReadStackRequest(folder_.path()));
}

TEST_F(StackRequests, LatenessThatRotatesGetsABurstOnAFewRanks) {
  Train(60, [](int step) { return step % 6; });
  ASSERT_THAT(requests_, SizeIs(1));
  EXPECT_THAT(requests_[0].ranks, SizeIs(4));
}

TEST_F(StackRequests, NewStragglersGetNoMoreThanThreeBurstsAtFirst) {
  for (const int rank : job_.all) Train(40, [rank](int) { return rank; });
  EXPECT_THAT(requests_, SizeIs(3));
}

TEST_F(StackRequests, AHangGetsAGlanceAndThenNativeStacksNowAndThen) {
  Train(10, [](int) { return -1; });
  job_.Enter({0, 1, 3, 4, 5});
  for (int second = 0; second < 60; ++second) {
    job_.Pass(1);
    Look();
  }
  std::vector<Kind> kinds(requests_.size());
  std::ranges::transform(requests_, kinds.begin(), &StackRequest::kind);
  EXPECT_THAT(kinds, ElementsAre(Kind::kGlance, Kind::kHang, Kind::kHang));
}

TEST(RanksWorthABurst, ThePeerHasTheSameRoleAndIsNotLateAndWhatIsOverGetsNone) {
  JobReport report{.start_ns = 0, .end_ns = 100 * kSecondNs};
  for (int rank = 0; rank < 8; ++rank)
    report.ranks.push_back({.identity = {rank, "h", 100 + rank}, .role = rank % 2});
  report.findings = {{.end_ns = 99 * kSecondNs, .ranks = {report.ranks[0].identity}},
                     {.end_ns = 50 * kSecondNs, .ranks = {report.ranks[2].identity}}};
  EXPECT_THAT(RanksWorthABurst(report), ElementsAre(Rank{"h", 100}, Rank{"h", 104}));
}

}  // namespace
}  // namespace laggard
