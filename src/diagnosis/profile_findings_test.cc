#include "diagnosis/profile_findings.h"

#include <gmock/gmock.h>

#include <random>
#include <sstream>

#include "analysis/profile_tree.h"
#include "base/time.h"
#include "diagnosis/flame_selection.h"
#include "model/profile_names.h"

namespace laggard {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr int64_t kStartNs = 1'790'000'000 * kSecondNs;
constexpr int64_t kSampleNs = 100 * kMillisecondNs;
constexpr int kLate = 2;

// A stack is words, the root first: "load@train.py:41" is Python, "=gemm" a kernel, "read@libc.so"
// or "read" native, and "&" first is another thread, "~" off the CPU.
StackTime AddStack(Profile& profile, const std::string& text) {
  StackTime stack{.main_thread = profile.kind != ProfileKind::kCuda};
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    stack.main_thread &= word != "&";
    stack.off_cpu |= word == "~";
    if (word == "&" || word == "~") continue;
    const size_t at = word.find('@');
    const size_t colon = at == std::string::npos ? at : word.find(':', at);
    Frame frame{.name = word.substr(0, at)};
    if (at != std::string::npos) frame.file = word.substr(at + 1, colon - at - 1);
    if (colon != std::string::npos) frame.line = std::stoi(word.substr(colon + 1));
    if (frame.file.ends_with(".py")) frame.kind = FrameKind::kPython;
    if (word[0] == '=') frame = {FrameKind::kKernel, word.substr(1)};
    stack.frames.push_back(profile.frames.size());
    profile.frames.push_back(frame);
  }
  return stack;
}

using Samples = std::vector<std::pair<std::string, int>>;

Profile Sampled(const Samples& samples, ProfileKind kind = ProfileKind::kCpu, int64_t at_s = 0) {
  const int64_t start_ns = kStartNs + at_s * kSecondNs;
  Profile profile{.kind = kind, .start_ns = start_ns, .end_ns = start_ns + 10 * kSecondNs};
  for (const auto& [text, count] : samples) {
    StackTime stack = AddStack(profile, text);
    stack.count = count;
    stack.ns = count * kSampleNs;
    if (count > 0) profile.stacks.push_back(stack);
  }
  return profile;
}

Profile Dump(const std::string& stack) { return Sampled({{stack, 1}}, ProfileKind::kHang, 5); }

struct Launches {
  std::string stack;
  int count;
  double each_ms;
};

Profile OnGpu(const std::vector<Launches>& launches, int64_t seconds = 10) {
  Profile profile{
      .kind = ProfileKind::kCuda, .start_ns = kStartNs, .end_ns = kStartNs + seconds * kSecondNs};
  for (const auto& [text, count, each_ms] : launches) {
    StackTime stack = AddStack(profile, text);
    stack.count = count;
    stack.ns = count * each_ms * kMillisecondNs;
    profile.stacks.push_back(stack);
  }
  return profile;
}

struct ListSource : ProfileSource {
  const Process& process() const override { return who; }
  bool costly() const override { return is_costly; }
  void Rewind() override { next = 0; }
  bool Next(Profile& profile) override {
    was_read = true;
    if (next == profiles.size()) return false;
    profile = profiles[next++];
    return true;
  }

  Process who;
  std::vector<Profile> profiles;
  size_t next = 0;
  bool is_costly = false;
  bool was_read = false;
};

// A job whose rank 2 costs it 30% of ten seconds, in steps of 400 ms.
struct Job {
  explicit Job(int ranks = 4) {
    for (int rank = 0; rank < ranks; ++rank) {
      report.ranks.push_back({.identity = {rank, "node", 100 + rank}, .role = 0});
      auto source = std::make_unique<ListSource>();
      source->who = {.host = "node", .pid = 100 + rank, .job_id = "j"};
      sources.push_back(std::move(source));
    }
    report.findings = {{.id = 1,
                        .start_ns = kStartNs,
                        .end_ns = kStartNs + 10 * kSecondNs,
                        .advice = {"All checks are clean.", "Run `laggard compare`."},
                        .ranks = {report.ranks[kLate].identity},
                        .peer_wait_share = 0.3}};
    finding().step_s = 0.4;
  }

  Finding& finding() { return report.findings[0]; }
  ListSource& source(size_t rank) { return static_cast<ListSource&>(*sources[rank]); }

  Job& Add(const Profile& late, const Profile& peers) {
    for (size_t rank = 0; rank < sources.size(); ++rank)
      source(rank).profiles.push_back(rank == kLate ? late : peers);
    return *this;
  }

  Finding Explain() {
    ExplainWithProfiles(report, sources);
    return finding();
  }

  JobReport report{.id = "j", .start_ns = kStartNs};
  std::vector<std::unique_ptr<ProfileSource>> sources;
};

const std::string kStep = "main@train.py:9 step@train.py:";
const std::string kWork = kStep + "21 forward@model.py:5";
const std::string kWait = kStep + "22 all_reduce@torch/distributed/distributed_c10d.py:7";
const std::string kSlow =
    kStep + "20 load@train.py:30 tokenize@train.py:41 dumps@json/__init__.py:2";
const Profile kHealthy = Sampled({{kWork, 70}, {kWait, 30}});

Finding LateIn(const std::string& stack) {
  return Job().Add(Sampled({{kWork, 70}, {stack, 30}}), kHealthy).Explain();
}

TEST(ProfileFindings, NamesTheDeepestUserFunction) {
  const Finding finding = LateIn(kSlow);
  EXPECT_THAT(finding.evidence,
              ElementsAre("Rank 2 spends 120 ms a step more than its peers in "
                          "tokenize (train.py:41), mostly in dumps (__init__.py)."));
  ASSERT_EQ(finding.functions.size(), 1);
  EXPECT_NEAR(finding.functions[0].excess_share, 0.3, 1e-9);
  EXPECT_EQ(finding.cause, Cause::kHostStall);
  EXPECT_THAT(finding.advice,
              ElementsAre(HasSubstr("Make tokenize"), HasSubstr("laggard compare")));
  EXPECT_THAT(finding.flamegraphs,
              ElementsAre("laggard flame PATH --finding 1 --rank 2 --vs peers"));
}

TEST(ProfileFindings, CommandsGiveTimesWhereNumbersWouldDiffer) {
  Job job;
  ExplainWithProfiles(job.Add(kHealthy, kHealthy).report, job.sources, /*usual_numbers=*/false);
  EXPECT_THAT(job.finding().flamegraphs,
              ElementsAre(HasSubstr("PATH --from 1790000000.000 --to 1790000010.000 --rank 2")));
}

TEST(ProfileFindings, TellsALineOfWorkFromALineThatWaitsUnseen) {
  const Finding finding = Job()
                              .Add(Sampled({{kWork, 70}, {kStep + "20", 30}}),
                                   Sampled({{kWork, 70}, {kStep + "25", 30}}))
                              .Explain();
  EXPECT_THAT(finding.evidence, ElementsAre(HasSubstr("in step (train.py:20).")));
}

TEST(ProfileFindings, NamesTwoFunctionsThatShareTheBlame) {
  const Finding finding =
      Job()
          .Add(Sampled({{kWork, 70}, {kSlow, 17}, {kStep + "23 log@log.py:3", 13}}), kHealthy)
          .Explain();
  EXPECT_THAT(finding.evidence, ElementsAre(HasSubstr("in tokenize"), HasSubstr("in log")));
}

TEST(ProfileFindings, NeverNamesAWaitOrAnIdleThread) {
  for (const std::string wait :
       {"synchronize@torch/cuda/__init__.py:1", "cudaStreamSynchronize@libcudart.so.12",
        "barrier@torch/distributed/distributed_c10d.py:1", "0x1f@libnccl.so.2"}) {
    EXPECT_THAT(LateIn(kStep + "23 report@train.py:50 " += wait).evidence, IsEmpty()) << wait;
  }
  const auto with_thread = [](const std::string& stack) {
    return Job().Add(Sampled({{kWork, 70}, {kWait, 30}, {stack, 100}}), kHealthy).Explain();
  };
  EXPECT_THAT(with_thread("& ~ upload@log.py:8").evidence, IsEmpty());
  EXPECT_THAT(with_thread("& upload@log.py:8").evidence,
              ElementsAre(HasSubstr("upload (log.py:8) on another thread")));
}

TEST(ProfileFindings, SamplingNoiseNamesNothing) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same draws in every run
  int named = 0;
  for (int run = 0; run < 100; ++run) {
    Job job;
    job.finding().peer_wait_share = 0.04;
    for (int rank = 0; rank < 4; ++rank) {
      Samples samples;
      for (int i = 0; i < 10; ++i)
        samples.emplace_back(kStep + "1 f" + std::to_string(i) + "@a.py:1", 0);
      for (int i = 0; i < 100; ++i) ++samples[random() % samples.size()].second;
      job.source(rank).profiles = {Sampled(samples)};
    }
    named += job.Explain().functions.size();
  }
  EXPECT_EQ(named, 0);
}

TEST(ProfileFindings, ASureButSmallDifferenceNamesNothing) {
  const Profile peers = Sampled({{kWork, 7000}, {kWait, 3000}});
  EXPECT_THAT(
      Job().Add(Sampled({{kWork, 7000}, {kWait, 2700}, {kSlow, 300}}), peers).Explain().evidence,
      IsEmpty());
}

TEST(ProfileFindings, RecognisesActivities) {
  for (const auto& [stack, activity] : std::vector<std::pair<std::string, std::string>>{
           {"__next__@/v/site-packages/torch/utils/data/dataloader.py:1 wait@threading.py:3",
            "data_loader"},
           {"save@torch/serialization.py:1", "checkpoint"},
           {"_compile@torch/_dynamo/convert_frame.py:1", "compilation"},
           {"collect@libpython3.8.so.1.0", "garbage_collection"},
           {"gc_collect_main.lto_priv.0@python3.11", "garbage_collection"},
           {"_PyGC_Collect@libpython3.13.so", "garbage_collection"},
           {"collect@libmine.so", ""},
           {"checkpoint@torch/utils/checkpoint.py:1", ""},
           {"_fn@torch/_dynamo/eval_frame.py:1", ""}}) {
    const Finding finding = LateIn(kStep + "20 extra@train.py:60 " += stack);
    ASSERT_EQ(finding.functions.size(), 1) << stack;
    EXPECT_EQ(finding.functions[0].function, "extra") << stack;
    EXPECT_EQ(finding.functions[0].activity, activity) << stack;
  }
}

TEST(ProfileFindings, AWaitForTheLoadersWorkersIsSaidOnce) {
  const std::string loader = kStep +
                             "20 __next__@torch/utils/data/dataloader.py:7 "
                             "get@multiprocessing/queues.py:1 select@selectors.py:4";
  const std::string own = kStep + "24";
  const Finding finding = Job()
                              .Add(Sampled({{kWork, 20}, {own, 45}, {loader, 35}}),
                                   Sampled({{kWork, 20}, {own, 40}, {loader, 2}, {kWait, 38}}))
                              .Explain();
  EXPECT_THAT(finding.evidence, ElementsAre(HasSubstr("in step (train.py:20): the data loader")));
}

TEST(ProfileFindings, NamesNoPlumbingOfAModule) {
  const std::string call =
      " _wrapped_call_impl@torch/nn/modules/module.py:1 _call_impl@torch/nn/modules/module.py:2 ";
  const Finding finding =
      LateIn(kWork + call + "forward@torch/nn/modules/container.py:3" + call + "route@model.py:20" +
             call + "forward@torch/nn/modules/linear.py:4");
  EXPECT_THAT(finding.evidence,
              ElementsAre(HasSubstr("in route (model.py:20), mostly in forward (linear.py).")));

  // A job that is installed as a package, whose layer calls two modules.
  const std::string layer =
      "main@site-packages/job/train.py:1" + call + "route@site-packages/job/moe.py:";
  Job job;
  job.Add(Sampled({{kWork, 70},
                   {layer + "5" + call + "forward@torch/nn/modules/linear.py:4", 15},
                   {layer + "6" + call + "forward@torch/nn/modules/sparse.py:4", 15}}),
          kHealthy);
  EXPECT_THAT(job.Explain().evidence, ElementsAre(HasSubstr("in route (moe.py:")));
}

// Calls that are too brief for a burst to place, or a burst with no Python frames at all.
TEST(ProfileFindings, TheCollectorAndItsUnseenCallerAreSaidOnce) {
  const auto explain = [](const std::string& above, int calling, int collecting) {
    const Profile late = Sampled(
        {{kWork, 70}, {above + " gc_collect_main@python3", collecting}, {kWait, 30 - collecting}},
        ProfileKind::kCpuBurst);
    Job job;
    job.Add(Sampled({{kWork, 70}, {kSlow, calling}, {kWait, 30 - calling}}), kHealthy);
    return job.Add(late, Sampled({{kWork, 70}, {kWait, 30}}, ProfileKind::kCpuBurst)).Explain();
  };
  for (const std::string& above : {std::string(), kStep + "0"}) {
    EXPECT_THAT(explain(above, 30, 28).evidence,
                ElementsAre(HasSubstr("in tokenize (train.py:41): Python's garbage collector")));
    EXPECT_EQ(explain(above, 15, 15).functions.size(), 2);
  }
}

TEST(ProfileFindings, ABurstNamesNeitherTheDispatcherNorTheCallerOfBriefCalls) {
  Profile late = Sampled({{kWork, 70}, {kStep + "0 brief callBoxed@libtorch_cpu.so", 30}},
                         ProfileKind::kCpuBurst);
  std::ranges::find(late.frames, "brief", &Frame::name)->name = kBriefCalls;
  Job job;
  job.Add(kHealthy, kHealthy)
      .Add(late, Sampled({{kWork, 70}, {kWait, 30}}, ProfileKind::kCpuBurst));
  EXPECT_THAT(job.Explain().evidence, IsEmpty());
}

TEST(ProfileFindings, ABurstOnOneFarPeerShowsTheCollector) {
  Job job(40);
  job.Add(Sampled({{kWork, 100}}), kHealthy);
  job.source(kLate).profiles.push_back(
      Sampled({{kWork, 70}, {kWork + " gc_collect_main@python3.12", 30}}, ProfileKind::kCpuBurst));
  job.source(39).profiles.push_back(Sampled({{kWork, 70}, {kWait, 30}}, ProfileKind::kCpuBurst));
  const Finding finding = job.Explain();
  EXPECT_THAT(finding.evidence, Contains(HasSubstr("Python's garbage collector")));
  EXPECT_THAT(finding.advice[0], HasSubstr("gc.disable()"));
  EXPECT_THAT(finding.flamegraphs, Contains(HasSubstr("--native --vs peers")));
}

TEST(ProfileFindings, LeavesTheCauseOfANodeCheck) {
  for (const Cause cause : {Cause::kHostLoad, Cause::kPowerCap}) {
    Job job;
    job.finding().cause = cause;
    const Finding before = job.finding();
    const Finding after = job.Add(Sampled({{kWork, 70}, {kSlow, 30}}), kHealthy).Explain();
    EXPECT_EQ(after.cause, cause);
    EXPECT_EQ(after.advice, before.advice);
    EXPECT_EQ(after.functions.size(), cause == Cause::kHostLoad ? 1 : 0);
  }
}

TEST(ProfileFindings, UsesOnlyItsJobItsRoleAndItsPeriod) {
  const Profile slow = Sampled({{kWork, 70}, {kSlow, 30}});
  Job other_job;
  other_job.Add(slow, kHealthy).source(kLate).who.job_id = "k";
  EXPECT_THAT(other_job.Explain().evidence, IsEmpty());

  Job other_role;
  other_role.Add(slow, kHealthy).report.ranks[kLate].role = 1;
  EXPECT_THAT(other_role.Explain().evidence, IsEmpty());

  for (const int64_t ahead_s : {0, 60}) {
    Job job;
    job.Add(Sampled({{kWork, 70}, {kSlow, 30}}, ProfileKind::kCpu, 60), kHealthy);
    job.report.ranks[kLate].clock_ahead_ns = ahead_s * kSecondNs;
    EXPECT_EQ(job.Explain().functions.size(), ahead_s == 0 ? 0 : 1);
  }
}

TEST(ProfileFindings, ReadsFewPeersAndNoTraceOfAHealthyJob) {
  for (const bool healthy : {true, false}) {
    Job job(200);
    job.Add(Sampled({{kWork, 70}, {kSlow, 30}}), kHealthy);
    for (int rank = 0; rank < 200; ++rank) job.source(rank).is_costly = true;
    if (healthy) job.report.findings.clear();
    ExplainWithProfiles(job.report, job.sources);
    int read = 0;
    for (int rank = 0; rank < 200; ++rank) read += job.source(rank).was_read ? 1 : 0;
    EXPECT_EQ(read, healthy ? 0 : 9);
  }
}

TEST(ProfileFindings, NotesBecomeBlindSpotsOnce) {
  Job job;
  job.Add({.notes = {"Tracing is denied."}}, {.notes = {"Tracing is denied."}});
  job.report.findings.clear();
  ExplainWithProfiles(job.report, job.sources);
  EXPECT_THAT(job.report.blind_spots, ElementsAre("Tracing is denied."));
}

TEST(ProfileFindings, FindsTheCollectorWhenRanksTakeTurns) {
  for (const int collecting : {0, 8}) {
    Job job;
    job.finding() = {.kind = FindingKind::kImbalance,
                     .pattern = Pattern::kRotating,
                     .cause = Cause::kWorkload,
                     .peer_wait_share = 0.3};
    const Profile burst =
        Sampled({{kWork, 70}, {kWork + " gc_collect_young@python3.14", collecting}, {kWait, 22}},
                ProfileKind::kCpuBurst);
    const Finding finding = job.Add(burst, burst).Explain();
    ASSERT_EQ(finding.functions.size(), collecting > 0 ? 1 : 0);
    if (collecting > 0) {
      EXPECT_EQ(finding.functions[0].activity, "garbage_collection");
    }
  }
}

TEST(ProfileFindings, OneRanksStallInTheLoaderDoesNotExplainARotation) {
  const std::string loader = kStep + "20 __next__@torch/utils/data/dataloader.py:7";
  for (const int others_loading : {1, 30}) {
    Job job;
    job.finding() = {
        .kind = FindingKind::kImbalance, .pattern = Pattern::kRotating, .peer_wait_share = 0.1};
    job.Add(Sampled({{kWork, 60}, {loader, 40}}),
            Sampled({{kWork, 100 - others_loading}, {loader, others_loading}}));
    EXPECT_EQ(job.Explain().functions.size(), others_loading == 1 ? 0 : 1);
  }
}

TEST(ProfileFindings, AStragglersCollectorDoesNotExplainARotation) {
  Job job;
  job.report.findings.push_back(
      {.kind = FindingKind::kImbalance, .pattern = Pattern::kRotating, .peer_wait_share = 0.05});
  job.Add(Sampled({{kWork, 70}, {kWork + " gc_collect_main@python3.12", 30}}), kHealthy);
  EXPECT_THAT(job.Explain().evidence, Contains(HasSubstr("garbage collector")));
  EXPECT_THAT(job.report.findings[1].evidence, IsEmpty());
}

// The peers' burst is half as long as the late rank's.
Finding WithKernels(const std::vector<Launches>& late) {
  const Profile peers = OnGpu({{kWork + " =gemm", 500, 4},
                               {kWork + " =attention", 250, 4},
                               {kWait + " =ncclDevKernel_AllReduce", 12, 150}},
                              5);
  return Job().Add(OnGpu(late), peers).Explain();
}

TEST(ProfileFindings, TellsASlowGpuFromMoreWork) {
  const Finding slower =
      WithKernels({{kWork + " =gemm", 1000, 6.4}, {kWork + " =attention", 500, 5.2}});
  EXPECT_THAT(slower.evidence,
              ElementsAre(HasSubstr("the same kernels as its peers, all slower (1.50x")));
  EXPECT_EQ(slower.cause, Cause::kUnknown);

  const Finding some = WithKernels({{kWork + " =gemm", 1000, 4}, {kWork + " =attention", 500, 10}});
  EXPECT_THAT(some.evidence, ElementsAre(AllOf(HasSubstr("only some"), HasSubstr("attention"),
                                               Not(HasSubstr("gemm")))));

  const Finding more = WithKernels({{kWork + " =gemm", 1750, 4}, {kWork + " =attention", 500, 4}});
  EXPECT_THAT(more.evidence,
              ElementsAre(HasSubstr("more kernels than its peers, for 120 ms a step: gemm")));
  EXPECT_EQ(more.cause, Cause::kWorkload);

  const Finding other =
      WithKernels({{kWork + " =gemm", 1000, 4},
                   {kWork + " =attention", 500, 4},
                   {kStep + "24 evaluate@train.py:70 =sort<float>(int)", 25, 120}});
  EXPECT_THAT(other.evidence, ElementsAre(AllOf(HasSubstr("other kernels"),
                                                HasSubstr("sort from evaluate (train.py:70)"))));
  EXPECT_THAT(other.advice, Not(Contains(HasSubstr("All checks"))));
}

TEST(ProfileFindings, NcclKernelsAreNotWork) {
  EXPECT_THAT(WithKernels({{kWork + " =gemm", 1000, 4},
                           {kWork + " =attention", 500, 4},
                           {kWait + " =ncclDevKernel_AllReduce", 24, 400}})
                  .evidence,
              IsEmpty());
}

Job Hung(const std::string& odd, const std::string& others, bool has_origin) {
  Job job;
  job.Add(Dump(odd), Dump(others));
  job.finding().kind = FindingKind::kHang;
  job.finding().pattern = has_origin ? Pattern::kAbsent : Pattern::kStalled;
  if (has_origin) job.finding().late_side = LateSide::kCpu;
  if (!has_origin) job.finding().ranks.clear();
  return job;
}

TEST(ProfileFindings, NamesWhereTheOriginOfAHangIsStuck) {
  const Finding finding =
      Hung(kStep + "20 fetch@data.py:8 get@queue.py:3 futex@libc.so.6", kWait, true).Explain();
  EXPECT_THAT(finding.evidence,
              ElementsAre("Rank 2 is stuck in fetch (data.py:8), in get (queue.py:3).",
                          HasSubstr("Ranks 0, 1, 3 are in step (train.py:22), in all_reduce"),
                          HasSubstr("rank 2 has step (train.py:20) > fetch (data.py:8) > get")));
  ASSERT_EQ(finding.functions.size(), 1);
  EXPECT_EQ(finding.functions[0].function, "fetch");
}

TEST(ProfileFindings, ShowsTheOddOneOutWithoutBlamingIt) {
  const Finding finding =
      Hung(kStep + "29 sync@train.py:80 ncclGroupEnd@libnccl.so.2", kWait, false).Explain();
  EXPECT_THAT(finding.evidence,
              Contains(HasSubstr("Rank 2 is the odd one out, in sync (train.py:80), "
                                 "spinning inside NCCL, in ncclGroupEnd")));
  EXPECT_THAT(finding.ranks, IsEmpty());
  EXPECT_THAT(Hung(kWait, kWait, false).Explain().evidence,
              ElementsAre(HasSubstr("Ranks 0-3 are in")));
}

TEST(StackTree, KeepsAllTimeWhenItIsFull) {
  ListSource source;
  Samples samples;
  for (int i = 0; i < 100; ++i) samples.emplace_back(kWork + " f" + std::to_string(i), 1);
  source.profiles = {Sampled(samples)};
  StackTree tree(StackTree::Lines::kApart, 10);
  std::set<std::string> notes;
  RankProfile profile;
  profile.Read(source, {}, tree, notes);
  EXPECT_LE(tree.nodes().size(), 21);
  double ns = 0;
  for (const auto& [node, own] : profile[ProfileKind::kCpu].by_node) ns += own.ns;
  EXPECT_EQ(ns, 100 * kSampleNs);
}

TEST(FlameSelection, SetsPeersBesideTheRankInAsMuchTime) {
  Job job;
  job.Add(Sampled({{kWork, 70}, {"~ " + kSlow, 30}}), Sampled({{kWork, 35}, {kWait, 15}}));
  const FlameGraph graph =
      SelectFlameGraph({job.report}, job.sources, {.finding = 1, .versus_peers = true});
  EXPECT_EQ(graph.rank.rank, kLate);
  EXPECT_EQ(graph.peers.size(), 3);
  std::map<std::string, std::vector<int64_t>> samples;
  for (const FlameGraph::Node& node : graph.nodes) {
    if (node.ns + node.peers_ns == 0) continue;
    samples[graph.frames[node.frame].name] = {node.ns / kSampleNs, node.off_cpu_ns / kSampleNs,
                                              node.peers_ns / kSampleNs};
  }
  EXPECT_EQ(samples,
            (decltype(samples){
                {"all_reduce", {0, 0, 30}}, {"dumps", {30, 30, 0}}, {"forward", {70, 0, 70}}}));
}

}  // namespace
}  // namespace laggard
