#include <unistd.h>

#include "config/control_file.h"
#include "config/spool.h"
#include "plugin/testing/plugin_fixture.h"

namespace laggard::test {
namespace {

namespace fs = std::filesystem;
using Variables = std::vector<std::string>;

class PluginUnderRules : public PluginTest {
 protected:
  void SetRules(std::vector<RulesVersion> versions, const std::string& folder = "site") const {
    fs::create_directories(temp_.path() / folder);
    fs::create_directories(spool_);
    WriteControl(temp_.path() / folder, {spool_, std::move(versions)});
  }

  // Whether a rank of job 7.0 on node1, with these variables too, records into the spool.
  bool IsSpooled(const Variables& more) {
    const fs::path job = UserSpool(spool_).jobs() + "/7.0";
    fs::remove_all(job);
    Variables variables = {"LAGGARD_ENABLE=",
                           "LAGGARD_DIR=",
                           "LAGGARD_SITE_DIR=" + (temp_.path() / "site").native(),
                           "LAGGARD_NODE_DIR=" + (temp_.path() / "own").native(),
                           "SLURM_JOB_ID=7",
                           "SLURM_STEP_ID=0",
                           "SLURMD_NODENAME=node1",
                           "SLURM_JOB_NODELIST=node[1-3]"};
    variables.insert(variables.end(), more.begin(), more.end());
    const fs::path asked = temp_.path() / "asked";
    fs::remove(asked);
    said_ = RunRank(
        [&](FakeNccl& nccl) {
          NcclComm comm = nccl.Init();
          if (nccl.mask() == 0) return;
          temp_.Write("asked", "");
          RunKernel(nccl, nccl.Enqueue(comm));
          nccl.Finalize(comm);
        },
        {variables});
    asked_for_events_ = fs::exists(asked);
    return !ReadRecordings(job).empty();
  }

  const fs::path spool_ = temp_.path() / "spool";
  std::string said_;
  bool asked_for_events_ = false;
};

TEST_F(PluginUnderRules, StaysOffAndSilentUnlessARuleWantsTheJob) {
  EXPECT_FALSE(IsSpooled({}));
  EXPECT_FALSE(asked_for_events_);
  SetRules({{0, "user=ana record=on"}});
  EXPECT_FALSE(IsSpooled({"SLURM_JOB_USER=bo"}));
  EXPECT_FALSE(asked_for_events_);
  EXPECT_EQ(said_, "");
  EXPECT_TRUE(fs::is_empty(spool_));
  EXPECT_TRUE(IsSpooled({"SLURM_JOB_USER=ana"}));
}

TEST_F(PluginUnderRules, TheJobsOwnVariablesBeatTheRules) {
  SetRules({{0, "record=on"}});
  EXPECT_FALSE(IsSpooled({"LAGGARD_ENABLE=0"}));
  EXPECT_FALSE(asked_for_events_);
  EXPECT_FALSE(IsSpooled({"LAGGARD_ENABLE=1", "LAGGARD_DIR=" + folder_.native()}));
  EXPECT_EQ(Read().operations.size(), 1);
}

TEST_F(PluginUnderRules, AUsersOwnAgentAddsToTheSites) {
  SetRules({{0, "job=8 record=on"}});
  SetRules({{0, "command=*plugin_test* record=on"}}, "own");
  EXPECT_TRUE(IsSpooled({}));
}

TEST_F(PluginUnderRules, AHostListTakesAJobWholeOrNotAtAll) {
  SetRules({{0, "hosts=node3 record=on"}});
  EXPECT_TRUE(IsSpooled({}));
  const Variables outside_slurm = {"SLURM_JOB_ID=", "LAGGARD_JOB_ID=7.0", "LAGGARD_HOST=node3",
                                   "WORLD_SIZE=4", "LOCAL_WORLD_SIZE=4"};
  EXPECT_TRUE(IsSpooled(outside_slurm));
  Variables on_two_hosts = outside_slurm;
  on_two_hosts.emplace_back("LOCAL_WORLD_SIZE=2");
  EXPECT_FALSE(IsSpooled(on_two_hosts));
}

TEST_F(PluginUnderRules, AJobFollowsTheRulesOfItsStart) {
  SetRules({{0, "record=on"}, {1000, "record=off"}});
  EXPECT_FALSE(IsSpooled({}));
  EXPECT_TRUE(IsSpooled({"SLURM_JOB_START_TIME=999"}));
  EXPECT_TRUE(IsSpooled({"LAGGARD_JOB_START=7.0:999"}));
  EXPECT_FALSE(IsSpooled({"LAGGARD_JOB_START=7.0:1000"}));
  EXPECT_FALSE(IsSpooled({"LAGGARD_JOB_START=6.0:999"}));
}

TEST_F(PluginUnderRules, TroubleLeavesItOffWithAWarning) {
  SetRules({{0, "record=maybe"}});
  EXPECT_FALSE(IsSpooled({}));
  EXPECT_THAT(said_, testing::HasSubstr("rules are not followed: line 1"));
  SetRules({{0, "record=on"}});
  fs::create_directories(folder_);
  fs::create_directory_symlink(folder_, UserSpool(spool_).folder());
  EXPECT_FALSE(IsSpooled({}));
  EXPECT_THAT(said_, testing::HasSubstr("cannot record for the agent"));
  EXPECT_TRUE(fs::is_empty(folder_));
}

}  // namespace
}  // namespace laggard::test
