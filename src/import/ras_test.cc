#include "import/ras.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "model/rank_names.h"
#include "support/files.h"

namespace laggard {
namespace {

// "absent high: rank 2", or what stands in the way.
std::string VerdictOnFiles(const std::vector<std::string>& paths) {
  std::vector<InputError> problems;
  const std::vector<JobReport> reports = ReadRasStatus(paths, problems);
  if (!problems.empty()) return "unusable";
  if (reports.size() != 1) return "not one job";
  std::string text;
  for (const Finding& finding : reports[0].findings) {
    text += fmt::format("{} {}: {}", Name(finding.pattern), Name(finding.confidence),
                        DescribeRanks(finding.ranks));
  }
  return text;
}

std::string Verdict(const std::vector<std::string>& contents) {
  const test::TempDir dir;
  std::vector<std::string> paths;
  for (const std::string& content : contents) {
    EXPECT_TRUE(IsRasStatus(content));
    paths.push_back(dir.Write(std::to_string(paths.size()), content));
  }
  return VerdictOnFiles(paths);
}

// The AllReduce launches of each member, whose processes are numbered from `first_pid`.
std::string Communicator(int hash, int first_pid, const std::vector<int>& counts) {
  std::string ranks;
  for (size_t rank = 0; rank < counts.size(); ++rank) {
    ranks +=
        fmt::format(R"({}{{"rank":{},"host":"h","pid":{},"collective_counts":{{"AllReduce":{}}}}})",
                    rank == 0 ? "" : ",", rank, first_pid + rank, counts[rank]);
  }
  return fmt::format(R"({{"hash":"{:#x}","size":{},"ranks":[{}]}})", hash, counts.size(), ranks);
}

std::string Json(int second, const std::string& communicators) {
  return fmt::format(R"({{"timestamp":"2026-01-01 10:00:{:02}","communicators":[{}]}})", second,
                     communicators);
}

TEST(Ras, SecondSnapshotDecidesWhetherACountThatIsBehindIsAHang) {
  const std::string behind = Communicator(1, 10, {7, 7, 6, 7});
  EXPECT_EQ(Verdict({Json(0, behind)}), "");
  EXPECT_EQ(Verdict({Json(0, behind), Json(0, behind)}), "");
  EXPECT_EQ(Verdict({Json(30, behind), Json(0, behind)}), "absent high: rank 2");
  EXPECT_EQ(Verdict({Json(0, behind) + "\n" + Json(30, behind)}), "absent high: rank 2");
  EXPECT_EQ(Verdict({Json(0, behind), Json(30, Communicator(1, 10, {90, 90, 70, 90}))}), "");
  EXPECT_EQ(Verdict({Json(0, Communicator(1, 10, {9, 9, 4, 9}))}), "absent low: rank 2");
}

TEST(Ras, ClearsARankThatWaitsInAnotherCommunicator) {
  const std::string both = Communicator(1, 10, {7, 7, 6, 6}) + "," + Communicator(2, 12, {5, 6});
  EXPECT_EQ(Verdict({Json(0, both), Json(30, both)}), "absent high: rank 2");
}

TEST(Ras, EqualCountsThatStandStillNameNobody) {
  const std::string equal = Communicator(1, 10, {7, 7});
  EXPECT_EQ(Verdict({Json(0, equal), Json(30, equal)}), "stalled low: ");
}

TEST(Ras, ReadsTheTextForm) {
  const std::string text =
      "Errors\r\n======\r\n\r\nWarnings\r\n========\r\n\r\n#0-0 (00000000000000ab) MISMATCH\r\n"
      "  Communicator ranks have different AllGather operation counts\r\n"
      "  7 ranks have launched up to operation 12\r\n"
      "  Rank 5 has launched up to operation 11 -- GPU 5 managed by process 99 on node n1\r\n";
  EXPECT_EQ(Verdict({text}), "");
  EXPECT_EQ(Verdict({text + text}), "absent high: rank 5");
  EXPECT_EQ(Verdict({"Errors\nDEAD\n  Process 99 on node n1 managing GPU 1\n#0-0 (ab) INCOMPLETE\n"
                     "  Missing communicator data from 1 rank\n"
                     "  Rank 9 -- GPU 1 managed by process 99 on node n1\n"}),
            "dead high: rank 9");
}

TEST(Ras, AStatusThatIsCutOffIsNotHealthy) {
  EXPECT_EQ(Verdict({"NCCL version 2.28.9\n\nJob summary\n\nCommunicators... (0.1s)\n"}),
            "unusable");
  EXPECT_EQ(Verdict({"Communicators... (0.1s)\rErrors\r======\r"}), "unusable");
  EXPECT_EQ(Verdict({"Communicators... (0.1s)\rErrors\r======\rWarnings\r"}), "");
  const std::string json = Json(0, Communicator(1, 10, {7, 7}));
  EXPECT_EQ(Verdict({json.substr(0, json.size() - 3)}), "unusable");
}

TEST(Ras, ReadsPublishedSamples) {
  SKIP_WITHOUT_SHARED("real-data/nccl-ras");
  for (const auto& [name, verdict] : std::vector<std::pair<std::string, std::string>>{
           {"nccl-docs/dead.txt", "dead high: rank 21"},
           {"nccl-docs/incomplete.txt", "dead medium: rank 21"},
           {"nccl-docs/mismatch-warning.txt", ""},
           {"nccl-docs/status.json", "dead medium: rank 1"},
           {"rocm-cvs/rccl_v2283_text_connection_reset.txt", "unusable"},
           {"rocm-cvs/rccl_v2283_text_degraded.txt", "dead medium: rank 6"},
           {"rocm-cvs/rccl_v2283_text_healthy.txt", ""},
           {"rocm-cvs/rccl_v2289_json_degraded.json", "dead medium: rank 7"},
           {"rocm-cvs/rccl_v2289_json_healthy.json", ""}}) {
    EXPECT_EQ(VerdictOnFiles({test::SharedPath("real-data/nccl-ras/" + name)}), verdict) << name;
  }
}

}  // namespace
}  // namespace laggard
