// The agent's shipper, against a stand-in for the server that keeps to the protocol.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <mutex>
#include <set>

#include "agent/ship_dispatch.h"
#include "agent/shipper.h"
#include "agent/stack_request.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/unix_clock.h"
#include "diagnosis/analyze.h"
#include "http/server.h"
#include "recording/fields.h"
#include "recording/frame.h"
#include "recording/reader.h"
#include "recording/sample_writer.h"
#include "recording/writer.h"
#include "sim/job_model.h"
#include "sim/recorder.h"
#include "support/eventually.h"
#include "support/files.h"

namespace laggard {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using recording::Parcel;
using recording::Position;
using recording::RecordingKind;
using test::Eventually;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr auto kPatience = 60s;

class StandIn {
 public:
  struct Kept {
    RecordingKind kind = {};
    std::string frames;
    Position received;
    bool closed = false;
    bool thinned = false;
  };
  using Job = std::map<uint64_t, Kept>;
  struct State {
    std::map<std::string, Job> jobs;
    std::map<std::string, Job> durable;
    std::map<std::string, JobIdentity> identities;
    std::vector<recording::Shipment> shipments;
    int requests = 0;
    int status = 200;
    bool syncs = true;
    bool takes = true;
    std::optional<recording::Thinning> thinning;
    std::optional<recording::StackOrder> stacks;
  };

  std::string url() const { return server_.url(); }

  State state() const {
    const std::scoped_lock lock(mutex_);
    return state_;
  }

  void Change(const std::function<void(State&)>& change) {
    const std::scoped_lock lock(mutex_);
    change(state_);
  }

  void AwaitRequests(int more) const {
    const int wanted = state().requests + more;
    ASSERT_TRUE(Eventually([&] { return state().requests >= wanted; }));
  }

  // What it holds of a job, as files that the reader takes.
  OpenedRecordings Open(const std::string& job) const {
    std::vector<std::string> paths;
    const Job recordings = state().jobs[job];
    for (const auto& [id, kept] : recordings)
      paths.push_back(folder_.Write(std::to_string(id), recording::FileHeader() + kept.frames));
    return OpenRecordings(paths);
  }

 private:
  http::Response Answer(const http::Request& request) {
    const std::scoped_lock lock(mutex_);
    ++state_.requests;
    EXPECT_EQ(request.path, recording::kIngestPath);
    EXPECT_LE(request.body.size(), recording::kMostShipmentBytes);
    if (state_.status != 200) return {.status = state_.status, .body = "not now"};
    recording::Shipment& shipment = state_.shipments.emplace_back();
    Decode(request.body, shipment);
    const std::string key = JobKey(shipment.job);
    state_.identities[key] = shipment.job;
    recording::Receipt receipt{.thinning = state_.thinning, .stacks = state_.stacks};
    for (const Parcel& parcel : shipment.parcels) {
      Kept& kept = state_.jobs[key][parcel.recording_id];
      if (state_.takes && parcel.from == kept.received && !kept.closed) {
        kept = {parcel.kind, kept.frames + parcel.frames, parcel.to, parcel.closed,
                kept.thinned || parcel.thinned};
      }
      Kept& durable = state_.durable[key][parcel.recording_id];
      if (state_.syncs) durable = kept;
      receipt.standings.push_back(
          {parcel.recording_id, kept.received, durable.received, durable.closed});
    }
    return {.body = Encode(receipt)};
  }

  mutable std::mutex mutex_;
  State state_;
  test::TempDir folder_;
  http::Server server_{{}, [this](const http::Request& request) { return Answer(request); }};
};

std::vector<fs::path> Segments(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().extension() == recording::kFileSuffix) paths.push_back(entry);
  }
  return paths;
}

// So that the shipper need not wait to see whether they are still written.
void Age(const fs::path& folder) {
  const fs::file_time_type then = fs::file_time_type::clock::now() - 10s;
  for (const fs::path& path : Segments(folder)) fs::last_write_time(path, then);
}

// A rank that writes numbered operations.
class Writing {
 public:
  Writing(const fs::path& folder, Process process, uint64_t max_bytes = RecordingWriter::kNoLimit,
          std::vector<Communicator> communicators = {{.id = 7, .size = 2}})
      : rank_{.rank = {.process = process, .folder = fs::weakly_canonical(folder)}},
        writer_(std::in_place, folder, process, max_bytes) {
    EXPECT_FALSE(writer_->Write({.communicators = std::move(communicators)}));
  }

  void Write(int blocks) {
    for (int block = 0; block < blocks; ++block) {
      std::vector<Operation> operations(100);
      for (Operation& operation : operations) {
        operation = {.issue_order = written_, .sequence = written_};
        operation.bytes = HashCombine(written_++, 1);
      }
      ASSERT_FALSE(writer_->Write({.operations = operations}));
    }
  }

  void End() { writer_.reset(); }
  uint64_t written() const { return written_; }
  const ShippedRank& rank() const { return rank_; }

 private:
  ShippedRank rank_;
  std::optional<RecordingWriter> writer_;
  uint64_t written_ = 0;
};

// No process has such a pid.
Process OfJob(std::string job, std::string host = "n1", int64_t number = 0) {
  return {.host = std::move(host), .pid = (1 << 23) + number, .job_id = std::move(job)};
}

Block ReadAll(BlockSource& source) {
  Block all;
  for (Block block; source.Next(block, 1024);) {
    std::ranges::copy(block.operations, std::back_inserter(all.operations));
    std::ranges::copy(block.notes, std::back_inserter(all.notes));
  }
  return all;
}

class Shipping : public testing::Test {
 protected:
  ShipperSettings Spooling() {
    return {
        .servers = {server_.url()}, .spools = {folder_}, .say = [this](const std::string& text) {
          const std::scoped_lock lock(mutex_);
          said_.push_back(text);
        }};
  }

  std::vector<std::string> said() {
    const std::scoped_lock lock(mutex_);
    return said_;
  }

  void ExpectEachOperationOnce(const std::string& job, uint64_t count) {
    const OpenedRecordings opened = server_.Open(job);
    ASSERT_THAT(opened.sources, SizeIs(1));
    const Block all = ReadAll(*opened.sources[0]);
    EXPECT_THAT(all.notes, IsEmpty());
    ASSERT_EQ(all.operations.size(), count);
    for (uint64_t i = 0; i < count; ++i) ASSERT_EQ(all.operations[i].sequence, i);
  }

  // The frames that the folder's one recording holds.
  std::string FramesOnDisk() const {
    return test::ReadFile(Segments(folder_).at(0)).substr(recording::kFileHeaderBytes);
  }

  StandIn::Kept Only(const std::string& job) const {
    const StandIn::Job recordings = server_.state().jobs[job];
    return recordings.size() == 1 ? recordings.begin()->second : StandIn::Kept();
  }

  test::TempDir temporary_;
  const fs::path folder_ = fs::canonical(temporary_.path());
  StandIn server_;
  std::mutex mutex_;
  std::vector<std::string> said_;
};

TEST(ShipmentOnTheWire, ComesBackAsItWasAndSkipsUnknownFields) {
  const recording::Shipment shipment{
      {"7.0.restart2", {"c", "7", "0", 2}, "5_2", "name", "user", "gpu"},
      "n1",
      {{~uint64_t{0}, RecordingKind::kProfiles, {1, 2}, {3, 4}, std::string("a\0b", 3), true, true},
       {}}};
  std::string bytes = Encode(shipment);
  recording::PutField(bytes, 99, "later");
  recording::Shipment decoded;
  Decode(bytes, decoded);
  EXPECT_EQ(decoded, shipment);
  EXPECT_THROW(Decode(bytes.substr(0, bytes.size() - 1), decoded), recording::MalformedBlock);

  const recording::Receipt receipt{{{1, {2, 3}, {4, 5}, true}},
                                   recording::Thinning{-1, 2, 3, 4},
                                   recording::StackOrder{5, 2, {6, 0, -7}}};
  recording::Receipt answer;
  Decode(Encode(receipt), answer);
  EXPECT_EQ(answer, receipt);
}

TEST(ServerChoice, IgnoresOrderSpreadsJobsAndMovesOnlyThoseOfAServerThatLeaves) {
  const std::vector<std::string> three = {"http://a", "http://b", "http://c"};
  const std::vector<std::string> two = {"http://b/", "http://a"};
  std::array<int, 3> counts{};
  for (int job = 0; job < 3000; ++job) {
    const std::string key = fmt::format("{}.0", job);
    const size_t chosen = ServerFor(three, key);
    ++counts.at(chosen);
    ASSERT_TRUE(chosen == 2 || ServerFor(two, key) == 1 - chosen) << key;
  }
  EXPECT_THAT(counts, testing::Each(testing::AllOf(testing::Gt(850), testing::Lt(1150))));
}

TEST_F(Shipping, FollowsALivingRankAndClosesItWhenItHasGone) {
  Writing writing(folder_ / "job", OfJob("j"));
  ShippedRank rank = writing.rank();
  rank.details = {.name = "train", .user = "u"};
  Shipper shipper(Spooling());
  shipper.SetRanks({rank});
  writing.Write(3);
  ASSERT_TRUE(shipper.Drain(kPatience));
  server_.AwaitRequests(2);
  EXPECT_EQ(Only("j").frames, FramesOnDisk());
  EXPECT_FALSE(Only("j").closed);
  EXPECT_THAT(server_.state().shipments.back().parcels,
              ElementsAre(testing::Field(&Parcel::frames, "")));
  EXPECT_EQ(server_.state().identities["j"],
            (JobIdentity{.id = "j", .name = "train", .user = "u"}));

  writing.Write(2);
  writing.End();
  shipper.SetRanks({});
  ASSERT_TRUE(shipper.Drain(kPatience));
  EXPECT_TRUE(Only("j").closed);
  ExpectEachOperationOnce("j", writing.written());
  EXPECT_THAT(Segments(folder_), IsEmpty());
}

TEST_F(Shipping, ARecordingThatIsStillHeldOpenIsNotClosed) {
  Writing writing(folder_, OfJob("j"));
  Age(folder_);
  const Shipper shipper(Spooling());
  server_.AwaitRequests(3);
  EXPECT_FALSE(Only("j").closed);
}

TEST_F(Shipping, KeepsWhatIsNotDurableAndSendsItAgainAfterTheServerAndTheAgentDie) {
  Writing writing(folder_, OfJob("j"), 1 << 20);
  std::optional<Shipper> shipper(Spooling());
  shipper->SetRanks({writing.rank()});
  writing.Write(200);
  ASSERT_TRUE(shipper->Drain(kPatience));
  EXPECT_THAT(Segments(folder_), SizeIs(1));
  server_.Change([](StandIn::State& state) { state.syncs = false; });
  writing.Write(400);
  writing.End();
  const size_t segments = Segments(folder_).size();
  ASSERT_GT(segments, 2);
  shipper->SetRanks({});
  ASSERT_TRUE(Eventually([&] { return Only("j").closed; }));
  EXPECT_FALSE(shipper->Drain(300ms));

  const auto crash = [](StandIn::State& state) { state.jobs = state.durable; };
  server_.Change(crash);
  ASSERT_TRUE(Eventually([&] { return Only("j").closed; }));
  ExpectEachOperationOnce("j", writing.written());
  EXPECT_THAT(Segments(folder_), SizeIs(segments));

  shipper.reset();
  server_.Change(crash);
  server_.Change([](StandIn::State& state) { state.syncs = true; });
  Age(folder_);
  ASSERT_TRUE(shipper.emplace(Spooling()).Drain(kPatience));
  ExpectEachOperationOnce("j", writing.written());
  EXPECT_THAT(Segments(folder_), IsEmpty());
}

TEST_F(Shipping, BacksOffSaysSoOnceAndCatchesUp) {
  server_.Change([](StandIn::State& state) { state.status = 503; });
  Writing writing(folder_, OfJob("j"));
  writing.Write(2);
  writing.End();
  Age(folder_);
  Shipper shipper(Spooling());
  server_.AwaitRequests(2);
  EXPECT_FALSE(shipper.Drain(500ms));
  EXPECT_THAT(said(), ElementsAre(HasSubstr("status 503 not now")));
  server_.Change([](StandIn::State& state) { state.status = 200; });
  ASSERT_TRUE(shipper.Drain(kPatience));
  ExpectEachOperationOnce("j", writing.written());
  EXPECT_THAT(said(), SizeIs(2));
}

TEST_F(Shipping, AParcelThatIsNotTakenWaitsForTheNextSecond) {
  server_.Change([](StandIn::State& state) { state.takes = false; });
  Writing writing(folder_, OfJob("j"));
  writing.Write(500);
  const std::vector<ShippedRank> ranks = {writing.rank()};
  Dispatcher dispatcher(Spooling(), false);
  EXPECT_TRUE(dispatcher.Round(ranks, Dispatcher::Pace::kRegular).has_backlog);
  EXPECT_FALSE(dispatcher.Round(ranks, Dispatcher::Pace::kBacklog).has_backlog);
  server_.Change([](StandIn::State& state) { state.takes = true; });
  EXPECT_TRUE(dispatcher.Round(ranks, Dispatcher::Pace::kRegular).has_backlog);
}

TEST_F(Shipping, SharesABacklogFairly) {
  for (int rank = 0; rank < 3; ++rank) Writing(folder_, OfJob("j", "n1", rank)).Write(400);
  EXPECT_THAT(SendFolder(folder_, {server_.url()}), ElementsAre(JobIdentity{.id = "j"}));
  const std::vector<Parcel> parcels = server_.state().shipments.at(1).parcels;
  ASSERT_THAT(parcels, SizeIs(3));
  for (const Parcel& parcel : parcels) {
    EXPECT_FALSE(parcel.closed);
    EXPECT_NEAR(parcel.frames.size(), parcels[0].frames.size(), 2000);
  }
  EXPECT_THAT(Segments(folder_), SizeIs(3));
}

TEST_F(Shipping, AFullSpoolDropsItsOldestAndTheGapShows) {
  server_.Change([](StandIn::State& state) { state.status = 507; });
  Writing writing(folder_, OfJob("j"), 1 << 20);
  writing.Write(600);
  writing.End();
  Age(folder_);
  ShipperSettings settings = Spooling();
  settings.max_spool_bytes = 300'000;
  Shipper shipper(settings);
  ASSERT_TRUE(Eventually([&] { return said().size() == 2; }));
  EXPECT_THAT(said(), Contains(HasSubstr("oldest recordings are dropped")));
  uint64_t bytes = 0;
  for (const fs::path& path : Segments(folder_)) bytes += fs::file_size(path);
  EXPECT_LE(bytes, settings.max_spool_bytes);

  server_.Change([](StandIn::State& state) { state.status = 200; });
  ASSERT_TRUE(shipper.Drain(kPatience));
  const Block all = ReadAll(*server_.Open("j").sources.at(0));
  EXPECT_TRUE(all.operations.at(0).follows_gap);
  EXPECT_EQ(all.operations.back().sequence + 1, writing.written());
  EXPECT_THAT(all.notes, ElementsAre(HasSubstr("is missing")));
}

TEST_F(Shipping, InASharedFolderSendsOnlyItsOwnNodeAndGivesReadingsToEachJob) {
  for (const std::string host : {"n1", "n1-0", "n2"}) {
    Writing(folder_, OfJob("a", host)).Write(1);
    Writing(folder_, OfJob("b", host, 1)).Write(1);
    ASSERT_FALSE(
        NodeWriter(folder_, host, 1 << 20).Write({.host_ns = UnixNowNs() - 10 * kSecondNs}));
    ASSERT_FALSE(ProfileWriter(folder_, OfJob("a", host), 1 << 20).Write({}));
  }
  Age(folder_);
  ASSERT_FALSE(NodeWriter(folder_, "n1", 1 << 20).Write({.host_ns = UnixNowNs() + 60 * kSecondNs}));
  Shipper shipper({.servers = {server_.url()},
                   .folders = {folder_},
                   .hosts = {"n1"},
                   .describe = [](const fs::path&) { return JobIdentity{.user = "u"}; }});
  ASSERT_TRUE(shipper.Drain(kPatience));
  for (const std::string job : {"a", "b"}) {
    const OpenedRecordings opened = server_.Open(job);
    ASSERT_THAT(opened.sources, SizeIs(1));
    ASSERT_THAT(opened.nodes, SizeIs(1));
    EXPECT_EQ(opened.sources[0]->process().host, "n1");
    EXPECT_EQ(opened.nodes[0]->node().host, "n1");
    EXPECT_THAT(opened.profiles, SizeIs(job == "a" ? 1 : 0));
    EXPECT_EQ(server_.state().identities[job].user, "u");
  }
  EXPECT_THAT(Segments(folder_), SizeIs(13));
}

TEST_F(Shipping, AJobWithNoIdIsNamedAsAnalyzeNamesIt) {
  for (const int rank : {0, 1}) {
    const Process process = OfJob("", fmt::format("n{}", rank));
    Writing(folder_, process, RecordingWriter::kNoLimit,
            {{.index = 0, .id = 0x100U + rank, .size = 1},
             {.index = 1, .id = 0xab, .size = 2, .rank = rank}})
        .Write(1);
    ASSERT_FALSE(ProfileWriter(folder_, process, 1 << 20).Write({}));
  }
  EXPECT_THAT(SendFolder(folder_, {server_.url()}), ElementsAre(JobIdentity{.id = "nccl-ab"}));
  OpenedRecordings opened = server_.Open("nccl-ab");
  EXPECT_THAT(opened.profiles, SizeIs(2));
  EXPECT_EQ(Analyze(std::move(opened.sources)).at(0).id, "nccl-ab");
}

TEST_F(Shipping, GoesPastDamageAndFilesThatAreNoRecordings) {
  Writing(folder_, OfJob("j")).Write(10);
  const fs::path path = Segments(folder_).at(0);
  std::string bytes = test::ReadFile(path);
  bytes[bytes.size() / 2] ^= 1;
  temporary_.Write(path.filename(), bytes + bytes.substr(recording::kFileHeaderBytes, 30));
  temporary_.Write("empty.laggard", "");
  temporary_.Write("text.laggard", "no recording, though it is long enough to be one");
  SendFolder(folder_, {server_.url()});
  const Block all = ReadAll(*server_.Open("j").sources.at(0));
  EXPECT_THAT(all.operations, SizeIs(900));
  EXPECT_THAT(all.notes, Contains(HasSubstr("is missing")));
  EXPECT_TRUE(Only("j").closed);
}

TEST_F(Shipping, SendingSaysWhyItCannot) {
  EXPECT_THROW(SendFolder(folder_, {server_.url()}), InputError);
  EXPECT_THROW(SendFolder(folder_ / "absent", {server_.url()}), InputError);
  Writing(folder_, OfJob("j")).Write(1);
  server_.Change([](StandIn::State& state) { state.status = 401; });
  EXPECT_THAT([&] { SendFolder(folder_, {server_.url()}); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("status 401")));
  EXPECT_EQ(server_.state().requests, 1);
}

TEST_F(Shipping, AnOrderForStacksBecomesARequestInTheFolder) {
  server_.Change([](StandIn::State& state) { state.stacks = {9, 0, {1 << 23}}; });
  const Writing writing(folder_, OfJob("j"));
  Shipper shipper(Spooling());
  shipper.SetRanks({writing.rank()});
  ASSERT_TRUE(shipper.Drain(kPatience));
  EXPECT_EQ(ReadStackRequest(folder_),
            (StackRequest{9, StackRequest::Kind::kBurst, {{"n1", 1 << 23}}}));
}

class Thinned : public Shipping {
 protected:
  JobReport Report(sim::JobSpec spec) {
    spec.seed = ++seed_;
    const fs::path folder = folder_ / std::to_string(seed_);
    const uint64_t written = sim::WriteRecordings(spec, folder);
    server_.Change([&](StandIn::State& state) { state.thinning = thinning_; });
    const std::string job = SendFolder(folder, {server_.url()}).at(0).id;
    uint64_t kept = 0;
    for (const auto& source : server_.Open(job).sources) kept += ReadAll(*source).operations.size();
    EXPECT_NEAR(static_cast<double>(kept) / written, 0.35, 0.2);
    EXPECT_TRUE(server_.state().jobs[job].begin()->second.thinned);
    JobReport report = Analyze(server_.Open(job).sources).at(0);
    EXPECT_THAT(report.blind_spots, Contains(HasSubstr("thinned")));
    EXPECT_THAT(sim::Judge(sim::TruthOf(spec), report.findings).mistakes, IsEmpty())
        << Describe(spec);
    return report;
  }

  static sim::JobSpec Fsdp(sim::Fault fault) {
    return {.layout = sim::Layout::kFsdp, .steps = 240, .fault = fault, .layer_ms = 16};
  }
  static sim::JobSpec ThreeD(sim::Fault fault) {
    return {.layout = sim::Layout::kThreeD,
            .ranks = 16,
            .steps = 240,
            .fault = fault,
            .layers = 2,
            .micro_batches = 3};
  }

  recording::Thinning thinning_{0, INT64_MAX, 8 * kSecondNs, 2 * kSecondNs};
  uint64_t seed_ = 0;
};

TEST_F(Thinned, AHealthyJobStaysHealthy) {
  for (const sim::JobSpec& spec : {Fsdp({}), ThreeD({})}) {
    const JobReport report = Report(spec);
    EXPECT_THAT(report.findings, IsEmpty());
    EXPECT_GT(report.collectives_matched, 0);
  }
}

// Where a gap begins near the end of a step, the stages put it into different steps.
TEST_F(Thinned, GapsDoNotMakeAStageLookHeavy) {
  thinning_ = {sim::kJobStartNs + 10 * kSecondNs, INT64_MAX, 16 * kSecondNs, 4 * kSecondNs};
  seed_ = 28;
  for (int job = 0; job < 4; ++job) {
    const JobReport report = Report({.layout = sim::Layout::kThreeD,
                                     .ranks = 16,
                                     .steps = 200,
                                     .layers = 2,
                                     .micro_batches = 2,
                                     .layer_ms = 20});
    EXPECT_THAT(report.findings, IsEmpty());
  }
}

TEST_F(Thinned, AFaultyJobKeepsItsVerdict) {
  using enum sim::FaultKind;
  for (const sim::JobSpec& spec : {Fsdp({kSlowGpu, 5}), Fsdp({kLateCpu, 2}), ThreeD({kSlowGpu, 9})})
    EXPECT_THAT(Report(spec).findings, SizeIs(1));
}

TEST_F(Thinned, AHangKeepsItsOriginWhereverItFalls) {
  for (const double from : {0.70, 0.74, 0.78, 0.82})
    EXPECT_THAT(Report(Fsdp({sim::FaultKind::kHangAbsent, 6, 1, from})).findings, SizeIs(1));
}

}  // namespace
}  // namespace laggard
