#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <future>

#include "launch/live_watch.h"
#include "recording/writer.h"
#include "support/command.h"
#include "support/files.h"
#include "support/hang_job.h"
#include "support/slurm.h"

namespace laggard {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

// A job in which all ranks but 2 have just entered a collective.
class LiveWatchTest : public testing::Test {
 protected:
  LiveWatchTest() {
    for (const auto& rank : job_.ranks) {
      writers_.push_back(std::make_unique<RecordingWriter>(folder_.path(), rank.process));
    }
    job_.Steps(100, 0.05, job_.all);
    job_.Enter({0, 1, 3});
  }

  // What is said in the next seconds.
  std::string Pass(int seconds) {
    std::string said;
    for (int second = 0; second < seconds; ++second) {
      job_.Pass(1);
      for (const int rank : job_.all) {
        for (const Block& block : std::exchange(job_.ranks[rank].blocks, {})) {
          EXPECT_FALSE(writers_[rank]->Write(block));
        }
      }
      said += watch_.Look(job_.now_ns);
    }
    return said;
  }

  test::TempDir folder_;
  test::HangJob job_{4};
  std::vector<std::unique_ptr<RecordingWriter>> writers_;
  LiveWatch watch_{folder_.path()};
};

TEST_F(LiveWatchTest, AnnouncesOnceAndWithdrawsWhenTheJobMovesOn) {
  EXPECT_EQ(Pass(7), "");
  EXPECT_THAT(Pass(4), HasSubstr("rank 2 never issued AllReduce 100"));
  EXPECT_EQ(Pass(20), "");
  job_.Enter({2});
  job_.Finish(job_.all);
  EXPECT_THAT(Pass(1), HasSubstr("withdrawn"));
  EXPECT_EQ(Pass(2), "");
  EXPECT_EQ(watch_.Conclude(), "");
}

TEST_F(LiveWatchTest, AnAbortWithdrawsNothing) {
  EXPECT_NE(Pass(11), "");
  job_.End(job_.all);
  job_.Exit(job_.all);
  EXPECT_EQ(Pass(3), "");
  EXPECT_EQ(watch_.Conclude(), "");
  EXPECT_FALSE(watch_.ends_in_short_wait());
}

// Four processes load the plugin. The hang ends only once the job has seen the verdict on its own
// standard error.
test::CommandResult RunHangingJob(const std::string& pattern) {
  const test::TempDir folder;
  return test::RunLaggard({"run", "--dir", folder.path(), "--", "sh", "-c",
                           R"(for rank in 0 1 2 3; do "$0" "$1" $rank "$2" & done
                              for i in $(seq 300); do
                                grep -q '^HANG' /proc/$$/fd/2 && break
                                sleep 0.2
                              done
                              echo 'the job goes on' >&2; touch "$1/go"; wait; exit 7)",
                           test::BuiltPath("tests/toy_rank"), folder.path(), pattern});
}

TEST(RunOnToyJob, TellsTheFivePatternsWhileTheJobHangsAndWithdrawsThoseThatPass) {
  std::map<std::string, std::future<test::CommandResult>> runs;
  for (const char* pattern : {"absent", "dead", "busy", "mismatch", "stalled"}) {
    runs[pattern] = std::async(std::launch::async, RunHangingJob, pattern);
  }
  for (auto& [pattern, run] : runs) {
    const test::CommandResult result = run.get();
    SCOPED_TRACE(result.err);
    EXPECT_EQ(result.exit_code, 7);
    EXPECT_EQ(result.out, "");
    const size_t goes_on = result.err.find("the job goes on");
    const std::string verdict =
        pattern == "stalled" ? "\nHANG +stalled " : "\nHANG +rank 2 [^\n]* " + pattern + " ";
    EXPECT_THAT(result.err.substr(0, goes_on), ContainsRegex(verdict));
    const std::string after = result.err.substr(goes_on);
    if (pattern == "dead" || pattern == "mismatch") {
      EXPECT_THAT(after, AllOf(ContainsRegex(verdict), Not(HasSubstr("withdrawn"))));
    } else {
      EXPECT_THAT(after, AllOf(HasSubstr("withdrawn"), Not(HasSubstr("HANG"))));
    }
  }
}

size_t Count(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST(RunOnToyJob, UnderRealSlurmTheCopiesShareAFolderAndOneReports) {
  if (!test::HasSlurm()) GTEST_SKIP() << "Slurm, munge or root is absent";
  const test::CommandResult result =
      test::RunBesideSlurm({"bash", "-c", R"(
    srun -N2 -n4 --ntasks-per-node=2 "$0" run -- sh -c 'exec "$0" . $SLURM_PROCID late' "$1" 2>&1
    echo "first exit $?:" laggard-recordings/*
    srun -N2 -n4 --kill-on-bad-exit "$0" run -- bash -c '((SLURM_PROCID == 2)) && exit 3; sleep 100'
    echo second failed $(($? != 0)))",
                            test::BuiltPath("bin/laggard"), test::BuiltPath("tests/toy_rank")});
  SCOPED_TRACE(result.out + result.err);
  EXPECT_EQ(Count(result.out, "NCCL_ALLGATHERV_ENABLE=0"), 1);
  EXPECT_EQ(Count(result.out, "4 ranks on 2 hosts"), 1);
  EXPECT_EQ(Count(result.out, "STRAGGLER  rank 2 · node2"), 1);
  EXPECT_EQ(Count(result.out, "240 operations"), 1);
  EXPECT_EQ(Count(result.out, " · hangs\n"), 1);
  EXPECT_EQ(Count(result.out, "first exit 0: laggard-recordings/slurm-1.0\n"), 1);
  EXPECT_EQ(Count(result.out, "second failed 1"), 1);
  EXPECT_EQ(Count(result.err, "task 2: Exited with exit code 3"), 1);
  EXPECT_EQ(Count(result.err, "nothing was recorded"), 1);
}

}  // namespace
}  // namespace laggard
