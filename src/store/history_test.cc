// History by GPU, read from a real store.

#include <gmock/gmock.h>

#include "diagnosis/follow_the_node.h"
#include "store/served_jobs.h"
#include "support/files.h"

namespace laggard::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

// Each host has one GPU, and each job a rank on each of its hosts.
class GpuHistory : public testing::Test {
 protected:
  static RankIdentity RankOn(const JobEntry& job, int rank) {
    return {rank, job.hosts.at(rank), {}, {0, "GPU-" + job.hosts.at(rank)}};
  }

  JobEntry Ran(const std::vector<std::string>& hosts, const std::string& name = "",
               const std::string& user = "ann") {
    ++count_;
    const JobEntry job = {.identity = {.id = std::to_string(count_), .name = name, .user = user},
                          .updated_ns = count_,
                          .hosts = hosts,
                          .ranks = hosts.size(),
                          .slowest_rank_ratio = 1.01,
                          .step_p50_s = 1};
    store_->PutJobs({&job, 1});
    std::vector<GpuUse> uses;
    uses.reserve(hosts.size());
    for (int rank = 0; rank < std::ssize(hosts); ++rank) {
      uses.push_back({job.identity.id, RankOn(job, rank)});
    }
    store_->PutGpuUses(uses);
    return job;
  }

  Incident Late(const JobEntry& job, const std::vector<int>& ranks, Cause cause = Cause::kUnknown,
                int32_t finding_id = 1) {
    Incident incident = {.id = std::to_string(++count_),
                         .job = job.identity,
                         .finding_id = finding_id,
                         .cause = cause,
                         .gpu_hours_lost = 6,
                         .opened_ns = count_};
    for (const int rank : ranks) {
      incident.ranks.push_back(RankOn(job, rank));
      incident.hosts.push_back(job.hosts.at(rank));
    }
    store_->PutIncidents({&incident, 1});
    return incident;
  }

  std::vector<std::string> Follow(const JobEntry& job, const Incident& incident) {
    return FollowTheGpu(incident, JobsToFollow(*store_, job, incident));
  }

  TempDir folder_;
  std::unique_ptr<Store> store_ = OpenStore(folder_.path() / "store");
  int count_ = 0;
};

TEST_F(GpuHistory, CountsOnlyWhatMayBeTheGpusFault) {
  const JobEntry first = Ran({"a", "b", "c"});
  Late(first, {1}, Cause::kThermal);
  Late(first, {1, 2});
  const Incident last = Late(Ran({"b", "a"}, "", "bo"), {0}, Cause::kThermal);
  const JobEntry blameless = Ran({"a", "b"});
  for (const Cause cause : {Cause::kWorkload, Cause::kHostStall, Cause::kCpuQuota}) {
    Late(blameless, {0, 1}, cause);
  }
  Late(blameless, {0, 1}, Cause::kThermal, 0);
  Ran({"b"});

  const std::vector<GpuRecord> offenders = RepeatOffenders(JobsForOffenders(*store_));
  ASSERT_THAT(offenders, SizeIs(2));
  EXPECT_THAT(offenders[0], testing::FieldsAre(Gpu{0, "GPU-b"}, "b", 4, 2, 3, 15.0, last.opened_ns,
                                               ElementsAre(Cause::kThermal, Cause::kUnknown)));
  EXPECT_EQ(offenders[1].gpu.uuid, "GPU-c");
  EXPECT_THAT(RepeatOffenders(JobsForOffenders(*store_), 2), SizeIs(1));
  EXPECT_EQ(RepeatOffenders(JobsForOffenders(*store_, "bo")).at(0).jobs_served, 1);

  const HardwareHistory gpu = HistoryOfGpu("GPU-b", JobsForGpu(*store_, "GPU-b"));
  EXPECT_THAT(gpu.jobs, SizeIs(4));
  EXPECT_THAT(gpu.incidents, SizeIs(6));
  EXPECT_EQ(gpu.gpus.at(0).jobs_blamed, 2);
  const HardwareHistory host = HistoryOfHost("a", JobsForHost(*store_, "a", "ann"));
  EXPECT_THAT(host.jobs, ElementsAre(blameless, first));
  ASSERT_THAT(host.gpus, SizeIs(1));
  EXPECT_EQ(host.gpus[0].incidents, 0);
  EXPECT_THAT(HistoryOfGpu("GPU-z", JobsForGpu(*store_, "GPU-z")).gpus, IsEmpty());
}

TEST_F(GpuHistory, SaysThatTheJobWasWellWithoutTheGpu) {
  const JobEntry job = Ran({"a", "b"}, "train");
  const Incident incident = Late(job, {1});
  Ran({"a", "b"}, "train");
  Ran({"a", "c"}, "other work");
  Ran({"a", "c", "d"}, "train");
  Ran({"a", "c"}, "train", "bo");
  JobEntry unjudged = Ran({"a", "c"}, "train");
  unjudged.slowest_rank_ratio.reset();
  JobEntry slower = Ran({"a", "c"}, "train");
  slower.step_p50_s = 1.5;
  JobEntry half_known = Ran({"a"}, "train");
  half_known.ranks = 2;
  store_->PutJobs(std::vector{unjudged, slower, half_known});
  EXPECT_THAT(Follow(job, incident), IsEmpty());

  const std::string again = Ran({"a", "c"}, "train").identity.id;
  const auto says_so = ElementsAre(HasSubstr("ran again without GPU-b (as " + again + ")"));
  EXPECT_THAT(Follow(job, incident), says_so);
  EXPECT_THAT(HistoryOfGpu("GPU-b", JobsForGpu(*store_, "GPU-b")).evidence, says_so);
  EXPECT_THAT(Follow(job, Late(job, {1}, Cause::kWorkload)), IsEmpty());
}

TEST_F(GpuHistory, SaysThatTheGpuWasSlowElsewhere) {
  const JobEntry job = Ran({"a", "b"});
  const Incident incident = Late(job, {1});
  Late(Ran({"b", "c"}), {0}, Cause::kHostStall);
  Late(Ran({"b", "c"}), {0}, Cause::kUnknown, 0);
  EXPECT_THAT(Follow(job, incident), IsEmpty());
  const std::string same_rank = Late(Ran({"c", "b"}), {1}).job.id;
  EXPECT_THAT(Follow(job, incident), ElementsAre(AllOf(HasSubstr("1 other job (" + same_rank + ")"),
                                                       HasSubstr("not ruled out"))));
  Late(Ran({"b", "c"}, "", "bo"), {0});
  EXPECT_THAT(Follow(job, incident),
              ElementsAre(HasSubstr("2 other jobs, under another rank: the slowness follows")));
}

TEST_F(GpuHistory, SaysThatTheSlownessStayedWithTheRank) {
  JobEntry job = Ran({"a", "b"});
  JobEntry restart = Ran({"a", "c"});
  job.identity.slurm = {"", "48", "0"};
  restart.identity.slurm = {"", "48", "0", 1};
  store_->PutJobs(std::vector{job, restart});
  const Incident incident = Late(job, {1});
  Late(restart, {1}, Cause::kThermal);
  EXPECT_THAT(Follow(job, incident), IsEmpty());
  Late(restart, {1});
  EXPECT_THAT(Follow(job, incident), ElementsAre(HasSubstr("stays with the rank")));
}

TEST(FollowingTheNode, ExcludesItByItsShortName) {
  const RankIdentity rank = {1, "node07.example.org"};
  const std::vector<laggard::Run> runs = {{.job = {.findings = {{.ranks = {rank}}}}}};
  const FollowTest test = FollowTheNode(runs).at(0);
  EXPECT_EQ(test.exclude, "--exclude=node07");
  EXPECT_THAT(test.advice, Contains(HasSubstr("sbatch --exclude=node07 ")));
}

}  // namespace
}  // namespace laggard::test
