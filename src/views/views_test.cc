// From modelled jobs, through ChartRecorder, to the JSON of each view.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "base/base64.h"
#include "diagnosis/job_engine.h"
#include "diagnosis/node_matching.h"
#include "model/chart_bins.h"
#include "recording/chart_codec.h"
#include "sim/cluster_signs.h"
#include "sim/job_model.h"
#include "views/html_report.h"
#include "views/job_views.h"

namespace laggard {
namespace {

using nlohmann::json;
using sim::JobSpec;
using sim::Layout;
using testing::HasSubstr;
using enum sim::FaultKind;

constexpr int kUnknown = 255;
constexpr JobSpec kThreeD{.layout = Layout::kThreeD,
                          .ranks = 16,
                          .steps = 30,
                          .fault = {kSlowGpu, 11, 1.5},
                          .layers = 2,
                          .micro_batches = 4,
                          .checkpoint = false};

class HeldProfiles : public ProfileSource {
 public:
  HeldProfiles(const RankIdentity& rank, std::vector<Profile> profiles)
      : process_{rank.host, rank.pid}, profiles_(std::move(profiles)) {}

  const Process& process() const override { return process_; }
  bool Next(Profile& profile) override {
    if (next_ == profiles_.size()) return false;
    profile = profiles_[next_++];
    return true;
  }
  void Rewind() override { next_ = 0; }

 private:
  Process process_;
  std::vector<Profile> profiles_;
  size_t next_ = 0;
};

struct HeldJob : JobData {
  HeldJob() = default;
  explicit HeldJob(const JobSpec& spec, size_t window_operations = 0) {
    const auto sources = sim::SourcesOf(spec);
    std::vector<Process> processes;
    processes.reserve(sources.size());
    for (const auto& source : sources) processes.push_back(source->process());
    JobEngine engine("job", processes, {.window_operations = window_operations});
    for (size_t i = 0; i < sources.size(); ++i) {
      for (Block block; sources[i]->Next(block, 4096);) {
        for (Communicator& own : block.communicators)
          own.gpu = sim::GpuOf(processes[i].host, i % sim::kGpusPerHost);
        engine.Add(i, block);
      }
    }
    held_report = engine.Finish();
    for (size_t i = 0; i < held_report.findings.size(); ++i) held_report.findings[i].id = i + 1;
    recording::Decode(recording::Encode(engine.Charts(held_report, std::nullopt)), held_charts);
    windows = engine.TakeWindows();
  }

  const JobEntry& entry() override {
    if (JobEntry now = EntryOf(held_report); now != held_entry) held_entry = std::move(now);
    return held_entry;
  }
  const JobReport& report() override { return held_report; }
  const JobCharts& charts() override { return held_charts; }
  std::vector<WindowSummary> Windows(TimeRange time, size_t /*most*/) override {
    std::vector<WindowSummary> within = windows;
    std::erase_if(
        within, [&](const WindowSummary& one) { return !time.Overlaps(one.start_ns, one.end_ns); });
    return within;
  }
  std::vector<std::unique_ptr<NodeSource>> Readings(const std::vector<std::string>& /*hosts*/,
                                                    TimeRange /*time*/) override {
    std::vector<std::unique_ptr<NodeSource>> sources;
    sources.reserve(samples.size());
    for (const auto& [host, own] : samples) sources.push_back(SourceOf({host}, own));
    return sources;
  }
  std::vector<std::unique_ptr<ProfileSource>> Profiles(const std::vector<std::string>& /*hosts*/,
                                                       TimeRange /*time*/) override {
    std::vector<std::unique_ptr<ProfileSource>> sources;
    sources.reserve(profiles.size());
    for (const auto& [rank, own] : profiles)
      sources.push_back(std::make_unique<HeldProfiles>(held_report.ranks[rank].identity, own));
    return sources;
  }

  json View(std::string_view route, const ViewQuery& query = {}) {
    return json::parse(JobView(*this, route, query));
  }
  int64_t NsAt(double share) const {
    return *held_report.start_ns +
           std::llround(share * (*held_report.end_ns - *held_report.start_ns));
  }
  ViewQuery Between(double from, double to) const {
    return {{"from", std::to_string(ToSeconds(NsAt(from)))},
            {"to", std::to_string(ToSeconds(NsAt(to)))}};
  }

  JobEntry held_entry;
  JobReport held_report;
  JobCharts held_charts;
  std::vector<WindowSummary> windows;
  std::map<std::string, std::vector<NodeSample>> samples;
  std::map<size_t, std::vector<Profile>> profiles;
};

// The mean share of each row's known cells; -1 if it has none.
std::vector<double> MeanLateness(const json& heat) {
  std::map<char, uint32_t> digits;
  for (uint32_t value = 0; value < 64; ++value)
    digits[Base64(std::string(1, static_cast<char>(value << 2)))[0]] = value;
  std::vector<int> cells;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : heat["cells"].get<std::string>()) {
    if (digit == '=') break;
    bits = bits << 6 | digits[digit];
    count += 6;
    if (count < 8) continue;
    count -= 8;
    cells.push_back(bits >> count & 255);
  }
  const size_t bins = heat["bins"];
  EXPECT_EQ(cells.size(), bins * heat["rows"].get<size_t>());
  std::vector<double> means;
  for (auto row = cells.begin(); row != cells.end(); row += bins) {
    const auto unknown = std::count(row, row + bins, kUnknown);
    const double sum = std::accumulate(row, row + bins, 0.0) - kUnknown * unknown;
    means.push_back(std::cmp_equal(unknown, bins) ? -1 : sum / 250 / (bins - unknown));
  }
  return means;
}

std::vector<size_t> RowsAbove(const json& charts, double share) {
  const std::vector<double> means = MeanLateness(charts["heat"]);
  std::vector<size_t> rows;
  for (size_t row = 0; row < means.size(); ++row) {
    if (means[row] > share) rows.push_back(row);
  }
  return rows;
}

// Each link waits only for ranks of the hop before. Gives all that wait.
std::set<int> ExpectChainFrom(int origin, const json& chain) {
  std::map<int, int> hops = {{origin, 0}};
  std::set<int> waiting;
  for (const json& link : chain) {
    for (const json& rank : link["awaited"]["ranks"])
      EXPECT_EQ(hops.at(rank["rank"]) + 1, link["hop"]);
    for (const json& rank : link["waiting"]["ranks"]) {
      EXPECT_TRUE(hops.emplace(rank["rank"], link["hop"]).second) << rank;
      waiting.insert(rank["rank"].get<int>());
    }
  }
  return waiting;
}

TEST(HeatMap, ShowsTheOriginAndLeavesItsVictimsPale) {
  for (const size_t window_operations : {0, 512}) {
    HeldJob job(kThreeD, window_operations);
    ASSERT_FALSE(job.held_report.findings.at(0).victims.empty());
    EXPECT_EQ(RowsAbove(job.View("charts"), 0.03), std::vector<size_t>{11}) << window_operations;
  }
}

TEST(HeatMap, ShowsAStageOfOneRankAgainstItsOwnPast) {
  HeldJob job({.layout = Layout::kPipeline,
               .ranks = 4,
               .stages = 4,
               .fault = {kSlowGpu, 2, 1.6, 0.5},
               .micro_batches = 8,
               .checkpoint = false});
  const std::vector<double> means = MeanLateness(job.View("charts")["heat"]);
  EXPECT_GT(means[2], 0.05);
  EXPECT_EQ(means[1], -1);
}

TEST(HeatMap, KeepsOneLateRankAmongThousandsOverALongJob) {
  constexpr int kRanks = 16384;
  HeldJob job;
  for (int rank = 0; rank < kRanks; ++rank) {
    job.held_report.ranks.push_back({{rank}});
    job.held_charts.ranks.push_back({kRanks - 1 - rank});
  }
  std::vector<LatenessBin>& bins = job.held_charts.overview.lateness;
  for (int64_t second = 0; second < 300; ++second) {
    bins.push_back({second * kSecondNs, (second + 1) * kSecondNs, std::vector<int16_t>(kRanks)});
    bins.back().by_rank[5] = second < 150 ? 0 : 4000;
    Coarsen(bins, MostLatenessBins(kRanks));
    ASSERT_LE(bins.size(), MostLatenessBins(kRanks));
  }
  const std::vector<double> means = MeanLateness(job.View("charts")["heat"]);
  EXPECT_NEAR(means[kRanks - 6], 0.2, 0.005);
  EXPECT_EQ(std::ranges::count(means, 0), kRanks - 1);
}

TEST(Charts, StayBoundedAndZoomThroughTheWindows) {
  HeldJob job({.ranks = 4,
               .steps = 3000,
               .fault = {kSlowGpu, 1, 1.5, 0.5, 0.6},
               .layers = 1,
               .checkpoint = false},
              512);
  const WindowSummary& overview = job.held_charts.overview;
  EXPECT_EQ(overview.number, job.windows.size());
  EXPECT_LE(overview.lateness.size(), 1024);
  EXPECT_LE(overview.steps.size(), 1024);
  uint64_t steps = 0;
  for (const DurationBin& bin : overview.steps) steps += bin.count;
  EXPECT_EQ(steps, job.held_report.steps->count);

  const ViewQuery during = job.Between(0.51, 0.56);
  const json fine = job.View("charts", during);
  EXPECT_EQ(RowsAbove(fine, 0.1), std::vector<size_t>{1});
  EXPECT_GT(fine["steps"]["mean_s"][5], 1.2 * job.held_report.steps->p50_s);
  EXPECT_THAT(RowsAbove(job.View("charts", job.Between(0.1, 0.4)), 0.03), testing::IsEmpty());
  job.windows.clear();
  const json coarse = job.View("charts", during);
  EXPECT_EQ(RowsAbove(coarse, 0.1), std::vector<size_t>{1});
  EXPECT_GT(fine["steps"]["at"].size(), 2 * coarse["steps"]["at"].size());
  EXPECT_TRUE(job.View("charts", job.Between(2, 3))["no_heat"].is_string());
}

TEST(Charts, LeadWithTheBandwidthThatAFindingNames) {
  for (const double from : {0.5, 0.0}) {
    HeldJob job({.layout = Layout::kTensor,
                 .ranks = 32,
                 .group_size = 8,
                 .fault = {kSlowNvlink, 9, 3, from},
                 .layers = 2},
                512);
    const SlowOperation& slow = *job.held_report.findings.at(0).slow_operation;
    const json charts = job.View("charts");
    const json& series = charts["bandwidths"].at(0);
    EXPECT_EQ(series["finding"], 1);
    EXPECT_EQ(series["communicator"], job.View("findings/1")["finding"]["communicator"]);
    EXPECT_NEAR(series["busbw_gbs"].back(), slow.busbw_gbs, 0.15 * slow.busbw_gbs);
    EXPECT_NEAR(series["normal_busbw_gbs"].back(), slow.normal_busbw_gbs,
                0.15 * slow.normal_busbw_gbs);
  }
}

TEST(FindingView, TracesAStragglerToItsVictimsAndDrawsItsSteps) {
  HeldJob job(kThreeD);
  const json detail = job.View("findings/1");
  const std::set<int> waiting = ExpectChainFrom(11, detail["chain"]);
  for (const json& victim : detail["finding"]["victims"])
    EXPECT_TRUE(waiting.contains(victim["rank"])) << victim;
  EXPECT_GT(detail["chain"].back()["hop"], 1);
  std::set<int> peers;
  for (const json& peer : detail["peers"]) peers.insert(peer["rank"].get<int>());
  EXPECT_TRUE(peers.contains(10) && !peers.contains(11));
  EXPECT_EQ(detail["reading_hosts"], json::array({"node01", "node00"}));

  const json& rows = detail["timeline"]["rows"];
  EXPECT_EQ(rows[0]["rank"]["rank"], 11);
  EXPECT_EQ(rows[0]["part"], "origin");
  const auto sum = [](const json& spans) {
    double seconds = 0;
    for (const json& span : spans) seconds += span[1].get<double>();
    return seconds;
  };
  EXPECT_EQ(rows[1]["part"], "victim");
  EXPECT_GT(sum(rows[0]["work"]), 1.2 * sum(rows[1]["work"]));
  EXPECT_LT(sum(rows[0]["operations"]), sum(rows[1]["operations"]));
}

TEST(FindingView, ShowsWhoWaitsForWhomAndTheOddStackInAHang) {
  JobSpec spec = kThreeD;
  spec.fault = {kHangAbsent, 6, 1, 0.5};
  HeldJob job(spec);
  const Finding& hang = job.held_report.findings.at(0);
  for (int rank = 0; rank < spec.ranks; ++rank)
    job.profiles[rank] = {sim::HangStacksAt({spec, *hang.start_ns + 2 * kSecondNs}, rank)};
  const json detail = job.View("findings/1");
  EXPECT_EQ(ExpectChainFrom(6, detail["chain"]).size(), hang.victims.size());
  EXPECT_EQ(detail["stacks"].at(0)["ranks"]["label"], "rank 6");
  EXPECT_EQ(detail["stacks"][0]["odd"], true);
  EXPECT_EQ(detail["stacks"].at(1)["odd"], false);
  const json overview = job.View("");
  EXPECT_EQ(overview["verdict"], "Hung");
  EXPECT_GT(overview["to"], overview["entry"]["end"]);
  EXPECT_GE(overview["entry"]["gpu_hours_lost"], *hang.gpu_hours_lost);
}

TEST(OverviewView, CutsLongListsAndNeverCallsTheUnreadableClean) {
  HeldJob job;
  for (int host = 0; host < 2048; ++host)
    job.held_report.checks.push_back(
        {.host = "n" + std::to_string(host),
         .status = host == 2000 ? CheckStatus::kUnreadable : CheckStatus::kClean});
  json overview = job.View("");
  EXPECT_EQ(overview["verdict"], "No fault found in what could be read");
  EXPECT_EQ(overview["checks"].size(), 64);
  EXPECT_EQ(overview["checks"].back()["host"], "n2000");
  EXPECT_EQ(overview["check_counts"][0]["clean"], 2047);

  job.held_report.findings = {{.advice = {"Set `X=1`, or run `nvidia-smi -r` or `a"},
                               .victims = std::vector<RankIdentity>(9000)}};
  const json finding = job.View("")["findings"][0];
  EXPECT_EQ(finding["victims"].size(), 64);
  EXPECT_EQ(finding["victim_count"], 9000);
  EXPECT_EQ(finding["commands"], json::array({"nvidia-smi -r"}));
}

TEST(ReadingsView, ShowsRisesOfTotalsOnTheJobsClockAndLeavesOutWhatWasNotRead) {
  constexpr int64_t kStartNs = 1'800'000'000 * kSecondNs;
  constexpr int64_t kAheadNs = 30 * kSecondNs;
  HeldJob job;
  job.held_report = {.start_ns = kStartNs,
                     .end_ns = kStartNs + 1000 * kSecondNs,
                     .ranks = {{.identity = {7, "a", 1, {3}}, .clock_ahead_ns = kAheadNs}}};
  for (int64_t second = 0; second <= 1000; ++second) {
    job.samples["a"].push_back({kStartNs + kAheadNs + second * kSecondNs,
                                {{DeviceKind::kGpu, "", {3}},
                                 {DeviceKind::kNvlink, "0", {3}},
                                 {DeviceKind::kNvlink, "1", {3}}},
                                {{0, Metric::kSmClockMhz, second < 500 ? 1980 : 1100},
                                 {0, Metric::kClockReasons, second == 777 ? 0x20 : 0},
                                 {1, Metric::kLinkErrors, second < 900 ? 50 + second / 100 : 0},
                                 {2, Metric::kLinkErrors, 1000}}});
  }
  const json readings = job.View("readings");
  EXPECT_LE(readings["at"].size(), 200);
  EXPECT_NEAR(readings["at"][0], ToSeconds(kStartNs), 9);
  ASSERT_EQ(readings["hosts"].at(0)["devices"].size(), 1);
  const json& gpu = readings["hosts"][0]["devices"][0];
  const auto sum = [&](const char* name) {
    double total = 0;
    for (const json& value : gpu["series"].at(name))
      total += value.is_null() ? 0 : value.get<double>();
    return total;
  };
  EXPECT_EQ(gpu["rank"], 7);
  EXPECT_EQ(gpu["series"]["sm_clock_mhz"].front(), 1980);
  EXPECT_EQ(gpu["series"]["sm_clock_mhz"].back(), 1100);
  EXPECT_EQ(sum("throttle_thermal"), 1);
  EXPECT_EQ(sum("throttle_power_cap"), 0);
  EXPECT_EQ(sum("link_errors"), 8);
  EXPECT_FALSE(gpu["series"].contains("temperature_c"));
  EXPECT_EQ(job.View("readings", job.Between(0.1, 0.11))["at"].size(), 11);
  EXPECT_EQ(job.View("readings", {{"hosts", "b[1-2]"}})["hosts"], json::array());
}

TEST(FabricView, SetsASlowPairOfHostsAgainstItsLike) {
  constexpr int kHosts = 6;
  HeldJob job;
  job.held_report = {.start_ns = kSecondNs, .end_ns = 11 * kSecondNs};
  EXPECT_THAT(job.View("fabric")["no_pairs"].get<std::string>(), HasSubstr("--network-steps"));
  NetworkPaths paths;
  for (int rank = 0; rank < kHosts; ++rank) {
    const std::string host = "n" + std::to_string(rank);
    job.held_report.ranks.push_back({{rank, host, 1}});
    paths.Add(paths.AddProcess({host, 1}),
              {.communicators = {{0, 9, "", kHosts, rank, kHosts}}, .life = SignOfLife{kSecondNs}});
    paths.Add(rank, {.life = SignOfLife{11 * kSecondNs},
                     .network_sends = {{0, (rank + 1) % kHosts, 4000, 8'000'000'000,
                                        (rank == 2 ? 4 : 1) * kSecondNs}}});
  }
  job.held_charts.host_pairs = paths.HostPairs(job.held_report);
  const json pairs = job.View("fabric")["pairs"];
  EXPECT_EQ(
      pairs.at(2),
      json::parse(R"({"from":2,"to":3,"bytes":8e9,"gbs":2,"time_ratio":4,"worst_time_ratio":4})"));
  EXPECT_EQ(pairs.at(5)["time_ratio"], 1);
}

TEST(JobView, RefusesBadQueriesAndSaysWhatIsMissing) {
  HeldJob job({.ranks = 4, .steps = 8});
  for (const ViewQuery& query : std::vector<ViewQuery>{{{"from", "noon"}},
                                                       {{"from", "nan"}},
                                                       {{"to", "1e300"}},
                                                       {{"from", "9"}, {"to", "8"}},
                                                       {{"rank", "-1"}},
                                                       {{"cuda", "maybe"}}})
    EXPECT_THROW(job.View("flame", query), std::invalid_argument) << query.begin()->second;
  EXPECT_THROW(job.View("readings", {{"hosts", "n[1"}}), std::invalid_argument);
  for (const char* route : {"findings/1", "findings/x", "nothing"})
    EXPECT_THROW(job.View(route), NoSuchView) << route;
  EXPECT_THAT([&] { job.View("flame", {{"cuda", "1"}}); },
              testing::ThrowsMessage<NoSuchView>(HasSubstr("LAGGARD_CUDA_PROFILE")));
}

// With readings of every GPU, and profiles of far more stacks than the file has room for.
TEST(HtmlReport, HoldsAllViewsOf64RanksInUnder3Megabytes) {
  JobSpec spec = kThreeD;
  spec.ranks = 64;
  spec.steps = 12;
  HeldJob job(spec);
  for (int first = 0; first < spec.ranks; first += sim::kGpusPerHost) {
    const std::string& host = job.held_report.ranks[first].identity.host;
    for (int64_t i = 0; i < 200; ++i)
      job.samples[host].push_back(sim::ReadingsAt(
          {spec, job.NsAt(0) + i * kSecondNs, i * kSecondNs, i * kSecondNs}, first, host));
  }
  constexpr uint32_t kFunctions = 5000;
  for (const size_t rank : {10, 11}) {
    Profile profile{ProfileKind::kCpu, job.NsAt(0.4), job.NsAt(0.6)};
    for (uint32_t i = 0; i < kFunctions; ++i) {
      profile.frames.push_back({FrameKind::kPython, "</script><b>f" + std::to_string(i),
                                "site-packages/torch/nn/modules/module.py"});
      if (i > 0) profile.stacks.push_back({{0, i}, i, 1, false, true});
    }
    job.profiles[rank] = {profile};
  }
  job.held_report.end_ns = job.NsAt(0) + 200 * kSecondNs;
  const std::array<JobData*, 1> jobs = {&job};
  const std::string page = HtmlReport(jobs, {});
  RecordProperty("bytes", std::to_string(page.size()));
  EXPECT_LT(page.size(), 3'000'000);
  EXPECT_THAT(page, testing::Not(HasSubstr("<b>f")));

  const json embedded = json::parse(EmbeddedJson(jobs, {}))["jobs"][0];
  EXPECT_EQ(embedded["readings"]["hosts"].size(), 8);
  EXPECT_EQ(embedded["readings"]["hosts"][0]["host"], "node01");
  const json& flame = embedded["flames"][0]["flame"];
  EXPECT_EQ(flame["rank"]["rank"], 11);
  EXPECT_EQ(flame["peers"]["label"], "rank 10");
  EXPECT_EQ(flame["frames"][1][0], "</script><b>f0");
  EXPECT_LT(flame["nodes"].size(), kFunctions / 2);
  int64_t total_ns = 0;
  for (const json& node : flame["nodes"]) total_ns += node[3].get<int64_t>();
  EXPECT_EQ(total_ns, int64_t{kFunctions} * (kFunctions - 1) / 2);
  EXPECT_TRUE(embedded["flames"][1]["error"].is_string());
}

}  // namespace
}  // namespace laggard
