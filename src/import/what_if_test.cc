#include "import/what_if.h"

#include <gmock/gmock.h>

#include "base/duckdb.h"
#include "base/error.h"
#include "support/files.h"
#include "support/pipeline_trace.h"

namespace laggard {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

class WhatIfReader : public testing::Test {
 protected:
  WhatIfReader() { folder_.Write("meta-toy.yaml", job_.Meta()); }

  WorkTrace Read(const std::string& content) {
    return ReadWhatIfTrace(folder_.Write("trace-toy.csv", content));
  }

  std::string Parquet(const std::string& columns) {
    const test::TempDir scratch;
    const std::string output = scratch.path() / "out";
    DuckDb().Query("COPY (SELECT " + columns + " FROM read_csv('" +
                   scratch.Write("in", csv_).string() + "')) TO '" + output + "' (FORMAT parquet)");
    return test::ReadFile(output);
  }

  void ExpectError(const std::string& content, const std::string& cause) {
    EXPECT_THAT([&] { Read(content); }, testing::ThrowsMessage<InputError>(
                                            AllOf(HasSubstr("trace-toy.csv"), HasSubstr(cause))));
  }

  std::string Without(const std::string& line_start) const {
    const size_t start = csv_.find("\n" + line_start);
    return std::string(csv_).erase(start, csv_.find('\n', start + 1) - start);
  }

  test::PipelineTrace job_{.replicas = 2, .steps = 3, .stretch = [](const auto&) { return 1.25; }};
  std::string csv_ = job_.Csv();
  test::TempDir folder_;
};

TEST_F(WhatIfReader, SortsRowsIntoStepsWorkersAndSlots) {
  const WorkTrace trace = Read(csv_);
  EXPECT_EQ(trace.name, "toy");
  EXPECT_EQ(trace.step_count, 3);
  EXPECT_THAT(trace.ranks, ElementsAre(0, 2, 1, 3));
  EXPECT_EQ(trace.stage_of_slot.size(), 40);
  EXPECT_EQ(trace.items.at(1), (WorkItem{1.25, 1.25, 1, 0, 0, WorkType::kForward}));
}

TEST_F(WhatIfReader, ReadsTheSameFromParquetAndFromASpreadsheet) {
  const std::string spreadsheet =
      "\xef\xbb\xbfMy trace\r\n" +
      Replaced(Replaced(Replaced(csv_, ",", ";"), ".", ","), "\n", "\r\n") + ";;\r\n";
  for (const std::string& content : {Parquet("42 AS extra, *"), spreadsheet}) {
    EXPECT_TRUE(IsWhatIfTrace(content));
    EXPECT_EQ(Read(content), Read(csv_));
  }
}

TEST_F(WhatIfReader, TakesAPathAsItIs) {
  folder_.Write("it's [a]*/meta-1.yaml", job_.Meta());
  EXPECT_EQ(ReadWhatIfTrace(folder_.Write("it's [a]*/x');?.parquet", Parquet("*"))), Read(csv_));
}

TEST_F(WhatIfReader, TellsTracesFromTheFilesBesideThem) {
  EXPECT_TRUE(IsWhatIfCompanion(job_.Meta()));
  EXPECT_TRUE(IsWhatIfCompanion(R"({"tori": 2.1, "tideal": 1.8})"));
  EXPECT_FALSE(IsWhatIfCompanion(csv_));
  EXPECT_FALSE(IsWhatIfTrace(job_.Meta()));
  EXPECT_FALSE(IsWhatIfTrace("rank,step,duration\n"));
}

TEST_F(WhatIfReader, NamesWhatIsWrongWithTheTable) {
  ExpectError(csv_.substr(0, csv_.find('\n')), "no rows");
  ExpectError(Replaced(csv_, "duration", "length"), "missing columns duration");
  ExpectError(Replaced(csv_, "params-all-gather", "nap"), "line 2: unknown optype 'nap'");
  ExpectError(Replaced(csv_, ",0,1.25,", ",0,,"), "line 3: duration is empty");
  ExpectError(Replaced(csv_, ",0,1.25,", ",0,-1,"), "duration -1 is out of range");
  ExpectError(csv_ + "0,0,0", "3 cells under a header of 11");
  ExpectError(csv_ + "0,0,0,0,optimizer,1,1,0,0,0,0", "two rows for optimizer 0 of step 0");
  ExpectError(Replaced(csv_, "\n1,1,3,10,", "\n1,1,2,10,"), "that worker is rank 3");
  ExpectError(Parquet("* EXCLUDE (gmc)"), "missing columns gmc");
  ExpectError(Parquet("* REPLACE (NULL AS start_ts)"), "row 1: start_ts is empty");
  ExpectError(Parquet("*").substr(0, 500), "cut off");
}

TEST_F(WhatIfReader, NamesTheMissingRow) {
  ExpectError(Without("0,0,0,0,forward-compute"),
              "no row for forward-compute 0 of step 0, dp_rank 0");
  ExpectError(Without("1,0,1,10,forward-send"), "no row for forward-send 0 of step 10, dp_rank 1");
  ExpectError(Without("1,1,3,20,optimizer-clip"), "of step 20, dp_rank 1, stage 1");
}

TEST_F(WhatIfReader, NeedsAMetaFileThatFitsTheTrace) {
  folder_.Write("meta-toy.yaml", Replaced(job_.Meta(), "world_size: 4", "world_size: 5"));
  ExpectError(csv_, "meta-toy.yaml: world_size is 5");
  folder_.Write("meta-toy.yaml", Replaced(job_.Meta(), "pp_size: 2", "pp_size: two"));
  ExpectError(csv_, "pp_size is not a positive whole number");
  folder_.Write("meta-toy.yaml", test::PipelineTrace{.replicas = 3}.Meta());
  ExpectError(csv_, "it has dp_rank 0, 1, but meta-toy.yaml gives dp_size 3");
  std::filesystem::rename(folder_.path() / "meta-toy.yaml", folder_.path() / "meta-other.yaml");
  ExpectError(csv_, "needs its meta file, meta-toy.yaml");
}

}  // namespace
}  // namespace laggard
