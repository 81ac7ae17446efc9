#include <gmock/gmock.h>

#include <fstream>

#include "server/agent_orders.h"
#include "server/fleet_server.h"
#include "server/incident_book.h"
#include "server/job_folder.h"
#include "support/eventually.h"
#include "support/files.h"

namespace laggard {
namespace {

using recording::Position;
using recording::Shipment;
using testing::ElementsAre;

std::vector<std::string> RecordsIn(const test::TempDir& folder, uint64_t from) {
  std::vector<std::string> records;
  const Journal journal(folder.path(), from,
                        [&](std::string_view one) { records.emplace_back(one); });
  return records;
}

TEST(Journal, GoesOnAcrossFilesATornEndAndDroppedFiles) {
  const test::TempDir folder;
  const std::string large(33 << 20, 'x');
  uint64_t second = 0;
  {
    Journal journal(folder.path(), 0, {});
    journal.Append(large);
    second = journal.end();
    journal.Append("b");
    journal.Sync();
  }
  for (const auto& file : std::filesystem::directory_iterator(folder.path())) {
    if (file.file_size() < 100) std::ofstream(file.path(), std::ios::app) << std::string(64, '\0');
  }
  EXPECT_TRUE(RecordsIn(folder, 0) == std::vector<std::string>({large, "b"}));
  Journal journal(folder.path(), second, [](std::string_view) {});
  journal.Append("c");
  journal.DropBefore(second);
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder.path())), 1);
  EXPECT_THAT(RecordsIn(folder, second), ElementsAre("b", "c"));
}

Shipment Stretch(uint64_t from, uint64_t to, const std::string& user = "") {
  return {
      {.id = "7", .user = user}, "n1", {{1, {}, {0, from}, {0, to}, std::string(to - from, 'f')}}};
}

TEST(JobIntake, TakesEachByteOnceAndAcknowledgesOnlyWhatIsSynced) {
  const test::TempDir folder;
  JobIntake intake(folder.path(), {}, 0);
  EXPECT_THAT(intake.Receive(Stretch(0, 5, "u1"), true, 0),
              ElementsAre(recording::Standing{1, {0, 5}}));
  const uint64_t end = intake.journal().end();
  for (const Shipment& astray : {Stretch(0, 5), Stretch(0, 9), Stretch(7, 9)})
    EXPECT_EQ(intake.Receive(astray, true, 0)[0].received, (Position{0, 5}));
  EXPECT_THROW(intake.Receive(Stretch(5, 9), false, 0), std::system_error);
  EXPECT_THROW(intake.Receive(Stretch(5, 9, "u2"), true, 0), std::invalid_argument);
  intake.Pause({1});
  intake.Receive(Stretch(5, 9), true, 0);
  EXPECT_EQ(intake.journal().end(), end);
  intake.Sync(0);
  EXPECT_EQ(intake.Receive(Stretch(5, 5), true, 0)[0].durable, (Position{0, 5}));
}

TEST(FleetServer, AsksForAllAgainWhenAnotherVersionWroteTheCheckpoint) {
  const test::TempDir folder;
  const FleetSettings settings{.folder = folder.path(), .checkpoint_bytes = 1};
  const auto checkpoint = JobFolder::PathOf(folder.path() / "jobs", "7") / "checkpoint";
  {
    const auto fleet = OpenFleet(settings);
    fleet->Receive(Stretch(0, 5));
    ASSERT_TRUE(test::Eventually([&] { return exists(checkpoint); }));
  }
  EXPECT_EQ(OpenFleet(settings)->Receive(Stretch(0, 0)).standings[0].durable, (Position{0, 5}));
  resize_file(checkpoint, file_size(checkpoint) - 1);
  const auto fleet = OpenFleet(settings);
  ASSERT_TRUE(test::Eventually([&] { return !fleet->OwnJobs().empty(); }));
  EXPECT_EQ(fleet->Receive(Stretch(0, 0)).standings[0].received, Position());
  EXPECT_THAT(fleet->Job("7")->report().blind_spots,
              testing::Contains(testing::HasSubstr("Another version")));
}

TEST(FleetServer, HasAgentsThinOutWhenItIsBehind) {
  const test::TempDir folder;
  const auto fleet = OpenFleet({.folder = folder.path(), .thin_after_ns = 1});
  EXPECT_FALSE(fleet->Receive(Stretch(0, 5)).thinning);
  ASSERT_TRUE(test::Eventually([&] { return fleet->Status().thinning; }));
  const recording::Thinning order = fleet->Receive(Stretch(5, 5)).thinning.value();
  EXPECT_EQ(order.until_ns % order.period_ns, 0);
  Shipment thinned = Stretch(5, 9);
  thinned.parcels[0].thinned = true;
  EXPECT_EQ(fleet->Receive(thinned).thinning->from_ns, order.from_ns);
  EXPECT_TRUE(
      test::Eventually([&] { return !fleet->OwnJobs().empty() && fleet->OwnJobs()[0].thinned; }));
}

TEST(AgentOrders, AHangAsksEveryNodeForStacksForAFewSeconds) {
  AgentOrders orders;
  orders.AskForStacks({.kind = FindingKind::kHang}, {}, kSecondNs);
  recording::Receipt soon;
  recording::Receipt later;
  orders.AddTo(soon, "n1", 2 * kSecondNs);
  orders.AddTo(later, "n1", 60 * kSecondNs);
  EXPECT_EQ(soon.stacks.value().kind, static_cast<uint8_t>(StackRequest::Kind::kHang));
  EXPECT_FALSE(later.stacks);
}

Finding Late(int32_t id, const std::vector<int>& ranks, double gpu_hours) {
  Finding finding{.id = id, .gpu_hours_lost = gpu_hours};
  for (const int rank : ranks) finding.ranks.push_back({rank, "n1"});
  return finding;
}

TEST(IncidentBook, OneFaultIsOneIncidentUntilItHasBeenQuiet) {
  IncidentBook book;
  const auto update = [&](std::vector<Finding> findings, const std::vector<bool>& ongoing,
                          int at_s) {
    return book.Update({.id = "7"}, {.findings = std::move(findings)}, ongoing, false,
                       at_s * kSecondNs);
  };
  EXPECT_TRUE(update({Late(1, {3}, 1)}, {true}, 0));
  EXPECT_FALSE(update({Late(1, {3, 4}, 2)}, {false}, 10));
  EXPECT_FALSE(update({Late(1, {3, 4}, 2)}, {true}, 20));
  EXPECT_TRUE(update({Late(1, {9}, 5), Late(2, {3, 4}, 2)}, {true, false}, 30));
  EXPECT_TRUE(update({Late(1, {3, 4}, 2)}, {false}, 61));
  EXPECT_TRUE(update({Late(1, {3}, 7)}, {true}, 100));

  const std::vector<Incident>& all = book.incidents();
  ASSERT_EQ(all.size(), 3U);
  EXPECT_EQ(all[0].resolved_ns, 61 * kSecondNs);
  EXPECT_EQ(all[1].finding_id, 0) << "withdrawn";
  EXPECT_FALSE(all[1].open());
  EXPECT_TRUE(all[2].open());
  EXPECT_NE(all[2].id, all[0].id);
  EXPECT_EQ(all[2].gpu_hours_lost, 5);
}

TEST(IncidentBook, FindingsThatMeetKeepOneIncidentEach) {
  IncidentBook book;
  const JobReport report{.findings = {Late(1, {3}, 1), Late(2, {3, 4}, 1)}};
  for (int look = 0; look < 5; ++look)
    book.Update({.id = "7"}, report, {false, true}, false, look * 20 * kSecondNs);
  for (int look = 5; look < 10; ++look)
    book.Update({.id = "7"}, report, {false, false}, true, look * 20 * kSecondNs);
  EXPECT_EQ(book.incidents().size(), 2U);
}

}  // namespace
}  // namespace laggard
