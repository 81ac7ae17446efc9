#include <gmock/gmock.h>

#include <sstream>

#include "support/command.h"
#include "support/files.h"
#include "support/pipeline_trace.h"

namespace laggard::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

// An NCCL Inspector log of 100 AllReduces, a second apart, between two hosts.
std::string InspectorLog(int rank) {
  std::ostringstream log;
  for (int64_t i = 0; i < 100; ++i) {
    log << R"({"header":{"id":"0xab","rank":)" << rank << R"(,"n_ranks":2,"nnodes":2},"metadata":{)"
        << R"("inspector_output_format_version":"v4.0","dump_timestamp_us":)"
        << (1'772'373'730 + i) * 1'000'000 << R"(,"hostname":"node0)" << rank + 1
        << R"(","pid":7},"coll_perf":{"coll":"AllReduce","coll_sn":)" << i
        << R"(,"coll_msg_size_bytes":1048576,"coll_exec_time_us":1000,)"
        << R"("coll_timing_source":"kernel_gpu"}})" << '\n';
  }
  return log.str();
}

void ExpectRefusal(const CommandResult& result, const std::string& message) {
  EXPECT_EQ(result.exit_code, 2) << message;
  EXPECT_EQ(result.out, "");
  EXPECT_THAT(result.err, HasSubstr(message));
}

class Commands : public testing::Test {
 protected:
  Commands() {
    const PipelineTrace trace{.stretch = [](const auto& pass) { return pass.stage == 1 ? 2 : 1; }};
    folder_.Write("imbalanced/trace-toy.csv", trace.Csv());
    folder_.Write("imbalanced/meta-toy.yaml", trace.Meta());
    folder_.Write("healthy/0.log", InspectorLog(0));
    folder_.Write("healthy/1.log", InspectorLog(1));
  }

  std::string Path(const std::string& name) const { return folder_.path() / name; }

  TempDir folder_;
  std::string healthy_ = Path("healthy");
  std::string imbalanced_ = Path("imbalanced");
  std::string junk_ = folder_.Write("junk.txt", "hello\n");
};

TEST_F(Commands, AnalyzeExitsWithOneOnlyWhenAskedToAndSomethingIsFound) {
  EXPECT_EQ(RunLaggard({"analyze", imbalanced_}).exit_code, 0);
  const CommandResult failed = RunLaggard({"analyze", "--fail-on-findings", imbalanced_});
  EXPECT_EQ(failed.exit_code, 1);
  EXPECT_THAT(failed.out, HasSubstr("IMBALANCE"));
  EXPECT_EQ(RunLaggard({"analyze", "--fail-on-findings", healthy_}).exit_code, 0);
  EXPECT_EQ(
      RunLaggard({"analyze", "--fail-on-findings", "--min-cost", "50", imbalanced_}).exit_code, 0);
}

TEST_F(Commands, AnalyzeNamesABadFileAndReadsTheOthers) {
  const CommandResult result = RunLaggard({"analyze", "--format", "json", junk_, imbalanced_});
  EXPECT_EQ(result.exit_code, 0);
  EXPECT_THAT(result.err, StartsWith("laggard: " + junk_ + ": "));
  EXPECT_THAT(result.out, AllOf(HasSubstr(R"("id": "toy")"), HasSubstr(R"("file": ")" + junk_)));
  ExpectRefusal(RunLaggard({"analyze", junk_}), "no usable input");
}

TEST_F(Commands, AnalyzeRefusesFlagsThatItCannotUnderstand) {
  ExpectRefusal(RunLaggard({"analyze", "--from", "90", healthy_}), "--from 90: expected an offset");
  ExpectRefusal(RunLaggard({"analyze", "--from", "5m", "--to", "1m", healthy_}), "is not before");
  ExpectRefusal(RunLaggard({"analyze", "--host", "n[1-", healthy_}), "--host n[1-: ");
  ExpectRefusal(RunLaggard({"analyze", "--bandwidth-drop", "130", healthy_}), "a percentage");
}

TEST_F(Commands, AnalyzeShowsOnlyWhatIsInScope) {
  EXPECT_THAT(RunLaggard({"analyze", "--job", "toy", healthy_, imbalanced_}).out,
              AllOf(StartsWith("job toy"), Not(HasSubstr("Inspector"))));
  EXPECT_THAT(RunLaggard({"analyze", "--verbose", "--host", "node[02-04]", healthy_}).out,
              AllOf(HasSubstr("node02"), Not(HasSubstr("node01"))));
}

TEST_F(Commands, AnalyzeSaysWhatThereIsWhenNothingIsInScope) {
  ExpectRefusal(RunLaggard({"analyze", "--job", "other", imbalanced_}), "holds job toy");
  ExpectRefusal(RunLaggard({"analyze", "--host", "node9", healthy_}), "on node01, node02");
  ExpectRefusal(RunLaggard({"analyze", "--communicator", "0xcd", healthy_}), "communicators 0xab");
  ExpectRefusal(RunLaggard({"analyze", "--from", "1h", healthy_}, {"TZ=UTC"}),
                "from 2026-03-01 14:02");
}

TEST_F(Commands, AnalyzeFailsWhenItsOutputCannotBeWritten) {
  ExpectRefusal(RunCommand({"/bin/sh", "-c", R"("$0" analyze "$1" >/dev/full)",
                            BuiltPath("bin/laggard"), imbalanced_}),
                "cannot write the report: No space left");
}

TEST_F(Commands, ExportWritesTheOperationsInScope) {
  EXPECT_THAT(RunLaggard({"export", "--output", Path("out"), healthy_}).err,
              HasSubstr("wrote 200 operations"));
  EXPECT_THAT(ReadFile(Path("out")), AllOf(HasSubstr("node01"), HasSubstr("AllReduce")));
  EXPECT_THAT(RunLaggard({"export", "--format", "parquet", "--host", "node02", "--output",
                          Path("out"), healthy_})
                  .err,
              HasSubstr("wrote 100 operations"));
  EXPECT_THAT(ReadFile(Path("out")), AllOf(StartsWith("PAR1"), EndsWith("PAR1")));
}

TEST_F(Commands, ExportLeavesAnOlderFileAloneWhenItFails) {
  const fs::path output = folder_.Write("exports/out", "older");
  ExpectRefusal(RunLaggard({"export", "--output", output, imbalanced_}), "no operation to export");
  for (const char* format : {"perfetto", "parquet"}) {
    ExpectRefusal(RunCommand({"/bin/sh", "-c", R"(trap '' XFSZ; ulimit -f 1; exec "$@")", "sh",
                              BuiltPath("bin/laggard"), "export", "--format", format, "--output",
                              output, healthy_}),
                  output.string() + ": cannot write");
  }
  EXPECT_EQ(ReadFile(output), "older");
  EXPECT_EQ(std::distance(fs::directory_iterator(output.parent_path()), {}), 1);
}

TEST_F(Commands, ExportNeverReplacesAnInputOrAFolder) {
  fs::create_symlink(Path("healthy/0.log"), Path("link"));
  ExpectRefusal(RunLaggard({"export", "--output", Path("link"), healthy_}),
                "among the input files");
  EXPECT_EQ(ReadFile(Path("healthy/0.log")), InspectorLog(0));
  ExpectRefusal(RunLaggard({"export", "--output", imbalanced_, healthy_}), "not a regular file");
  ExpectRefusal(RunLaggard({"export", healthy_}), "needs --output");
}

}  // namespace
}  // namespace laggard::test
